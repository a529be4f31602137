// A replicated key-value service over HTTP. It can share a cluster with server.py.
// docs/class-format.md lists its routes.
//
//   raftsidecar dev -- node examples/kv/server.mjs 0

import { isUtf8 } from "node:buffer";
import { createServer } from "node:http";
import { connect, RaftSidecarError } from "raftsidecar";

const MAX_BODY_BYTES = 1 << 20;

class Store {
  values = new Map();
  counters = new Map();

  put(key, value) {
    this.values.set(key, value);
  }

  delete(key) {
    return this.values.delete(key);
  }

  increment(key) {
    this.counters.set(key, (this.counters.get(key) ?? 0) + 1);
    return this.counters.get(key);
  }
}

const sidecar = await connect({ name: "kv" });
const store = await sidecar.replicate(new Store(), { commands: ["put", "delete", "increment"] });

// Each handler gives a status and a body.
const routes = {
  kv: {
    async GET(key) {
      const value = await store.read((state) => state.values.get(key));
      return value === undefined ? [404, "no such key"] : [200, value];
    },
    async PUT(key, request) {
      await writer(request).call("put", key, await readText(request));
      return [204];
    },
    async DELETE(key, request) {
      return (await writer(request).call("delete", key)) ? [204] : [404, "no such key"];
    },
  },
  counters: {
    async GET(key) {
      return [200, String(await store.read((state) => state.counters.get(key) ?? 0))];
    },
    async POST(key, request) {
      return [200, String(await writer(request).call("increment", key))];
    },
  },
};

class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** With an Idempotency-Key, a retry to any server gets the first answer. */
function writer(request) {
  return store.using({ key: request.headers["idempotency-key"] });
}

async function readText(request) {
  const chunks = [];
  let size = 0;
  for await (const chunk of request) {
    size += chunk.length;
    if (size <= MAX_BODY_BYTES) chunks.push(chunk);
  }
  if (size > MAX_BODY_BYTES) throw new HttpError(413, "a value is at most 1 MiB");
  const body = Buffer.concat(chunks);
  if (!isUtf8(body)) throw new HttpError(400, "the value is not UTF-8");
  return body.toString();
}

async function handle(request, response) {
  const [, collection, key] = /^\/(kv|counters)\/([^?]+)/.exec(request.url) ?? [];
  if (!collection) throw new HttpError(404, "use /kv/KEY or /counters/KEY");
  const handler = routes[collection][request.method];
  if (!handler) {
    response.setHeader("Allow", Object.keys(routes[collection]).join(", "));
    throw new HttpError(405, "that method is not allowed here");
  }
  return handler(decodeURIComponent(key), request);
}

function statusOf(error) {
  if (error instanceof HttpError) return error.status;
  if (error instanceof URIError || error instanceof RangeError) return 400;
  if (!(error instanceof RaftSidecarError)) return 500;
  return { bad_request: 400, key_mismatch: 422 }[error.code] ?? 503;
}

const server = createServer(async (request, response) => {
  const [status, body] = await handle(request, response).catch((error) => [
    statusOf(error),
    error.message,
  ]);
  response.statusCode = status;
  response.setHeader("Content-Type", "text/plain; charset=utf-8");
  response.setHeader("X-Content-Type-Options", "nosniff");
  response.end(body);
});
server.listen(Number(process.argv[2] ?? 0), "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${server.address().port}`);
});
