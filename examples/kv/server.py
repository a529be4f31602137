"""A replicated key-value service over HTTP. It can share a cluster with server.mjs."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIServer, make_server

import raftsidecar

MAX_BODY_BYTES = 1 << 20
METHODS = {"kv": ["GET", "PUT", "DELETE"], "counters": ["GET", "POST"]}


@dataclass
class Store:
    values: dict[str, str] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)

    @raftsidecar.command
    def put(self, key: str, value: str) -> None:
        self.values[key] = value

    @raftsidecar.command
    def delete(self, key: str) -> bool:
        return self.values.pop(key, None) is not None

    @raftsidecar.command
    def increment(self, key: str) -> int:
        self.counters[key] = self.counters.get(key, 0) + 1
        return self.counters[key]


# Under `gunicorn --preload` this runs once, and each worker goes on from its own copy.
store = raftsidecar.sync.connect(name="kv").replicate(Store())


def handle(collection: str, key: str, request: dict[str, Any]) -> tuple[int, str]:
    # With an Idempotency-Key, a retry to any server gets the first answer.
    writer = store.using(key=request.get("HTTP_IDEMPOTENCY_KEY"))
    match collection, request["REQUEST_METHOD"]:
        case "kv", "GET":
            value = store.read(lambda state: state.values.get(key))
            return (404, "no such key") if value is None else (200, value)
        case "kv", "PUT":
            length = request.get("CONTENT_LENGTH") or ""
            if not length.isdecimal():
                return 411, "send a Content-Length"
            if int(length) > MAX_BODY_BYTES:
                return 413, "a value is at most 1 MiB"
            body = request["wsgi.input"].read(int(length))
            if len(body) < int(length):
                return 400, "the body was cut short"
            writer.call(Store.put, key, body.decode())
            return 204, ""
        case "kv", "DELETE":
            return (204, "") if writer.call(Store.delete, key) else (404, "no such key")
        case "counters", "GET":
            return 200, str(store.read(lambda state: state.counters.get(key, 0)))
        case "counters", "POST":
            return 200, str(writer.call(Store.increment, key))
    return 405, "that method is not allowed here"


def app(request: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    collection, _, key = request["PATH_INFO"].removeprefix("/").partition("/")
    headers = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
    try:
        if collection in METHODS and key:
            # WSGI gives the path's bytes as Latin-1.
            status, text = handle(collection, key.encode("latin-1").decode(), request)
        else:
            status, text = 404, "use /kv/KEY or /counters/KEY"
    except UnicodeError:
        status, text = 400, "keys and values must be UTF-8"
    except raftsidecar.Error as error:
        status, text = {"bad_request": 400, "key_mismatch": 422}.get(error.code, 503), str(error)
    if status == 405:
        headers["Allow"] = ", ".join(METHODS[collection])
    start_response(f"{status} {HTTPStatus(status).phrase}", list(headers.items()))
    return [text.encode()]


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


if __name__ == "__main__":
    with make_server("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 0, app, Server) as server:
        print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
