"""The client's side of the socket protocol, with no I/O.

Its driver reports connections and received bytes, writes what `outgoing` returns, and calls that
again at `next_wake`, or soon after `wake`. Requests and the subscription outlive a connection.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from ._calls import GRACE_SECONDS, RETRIED, RETRY_SECONDS, Callback, Waiter, timeout_ms
from ._commands import RawEntry
from ._frames import Framer, Message
from ._proposer import Batch, Proposer
from .errors import Error, NoLeader, ProtocolError, Timeout, Unreachable, from_code

VERSION = 1
_APPLIED_SECONDS = 0.015
_SWEEP_SECONDS = 0.02  # the least time between two scans for deadlines
_FATAL = frozenset({"wrong_cluster", "unsupported_version", "forbidden"})


class Role(NamedTuple):
    """This node's part in the cluster."""

    role: Literal["leader", "follower", "candidate", "learner", "joining"]
    leader: str | None
    term: int


class Subscriber(Protocol):
    """Takes a connection's stream. An exception from it stops the core."""

    def _resume(self) -> Message:
        """Drops what it has not begun to apply, and returns the fields of `subscribe`."""

    def _on_subscribed(self, cluster: str, commit: int) -> None: ...
    def _on_entries(self, entries: Sequence[RawEntry], through: int, size: int) -> None: ...
    def _on_restore(self, index: int, offset: int, data: bytes, done: bool) -> None: ...
    def _on_snapshot_request(self, index: int) -> None: ...
    def _on_drained(self) -> None:
        """Follows the messages of one read."""


@dataclass(slots=True, eq=False)
class _Request:
    """Any request but propose. All are safe to repeat."""

    message: Message
    waiters: list[Waiter]
    timeout: float
    deadline: float
    repeat: bool  # on the next connection
    sent: bool = False
    refusal: Error | None = None

    def fail(self, error: Error) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_exception(error.for_call())


class Core:
    """One logical connection to the daemon."""

    def __init__(
        self,
        clock: Callable[[], float],
        wake: Callable[[], None],
        *,
        name: str | None = None,
        cluster: str | None = None,
        subscriber: Subscriber | None = None,
        wants_results: bool = False,
    ) -> None:
        self._clock = clock
        self._wake = wake
        self._name = name
        self._subscriber = subscriber
        self.proposer = Proposer(clock, wake, wants_results)
        self.cluster = cluster
        self.node: str | None = None
        self.role: Role | None = None
        self.on_role: Callable[[Role], None] = lambda role: None
        self.failure: Error | None = None
        self.ready = False  # hello is answered
        self.hellos = 0
        self.blocked = False  # the socket takes no more for now
        self.trouble = "the daemon has not answered yet"

        self._framer = Framer()
        self._output: list[bytes] = []
        self._last_id = 0
        self._sent: dict[int, _Request | Batch] = {}
        self._requests: dict[_Request, None] = {}
        self._unsent: list[_Request] = []
        self._retries: list[_Request] = []
        self._opening_session = False
        self._subscribed = False
        self._window_bytes = 2 << 20
        self._applied = self._applied_bytes = 0
        self._applied_at = self._retry_at = self._next_deadline = math.inf
        self._swept_at = -math.inf

    def request(
        self, message: Message, waiter: Waiter, timeout: float, *, repeat: bool = True
    ) -> None:
        """Sends a request, and again after any passing failure. The waiter gets the reply."""
        if self.failure or not (repeat or self.ready):
            waiter.set_exception((self.failure or Unreachable(self.trouble)).for_call())
            return
        now = self._clock()
        if message["op"] == "read" and self._unsent:
            last = self._unsent[-1]  # not yet sent, so its answer is as good for this caller
            fresh = last.deadline > now + timeout - _SWEEP_SECONDS
            if last.message == message and last.timeout == timeout and fresh:
                last.waiters.append(waiter)
                return
        request = _Request(message, [waiter], timeout, now + timeout, repeat)
        self._requests[request] = None
        self._unsent.append(request)
        self._next_deadline = min(self._next_deadline, request.deadline)
        self._wake()

    def applied(self, index: int, size: int) -> None:
        """Notes progress, which the daemon hears of soon, or at once if it may be waiting."""
        self._applied = index
        self._applied_bytes += size
        if self._applied_bytes >= self._window_bytes // 4:
            self._applied_at = 0
            self._wake()
        elif self._applied_at == math.inf:
            self._applied_at = self._clock() + _APPLIED_SECONDS
            self._wake()

    def connected(self) -> None:
        hello = {"op": "hello", "version": VERSION, "name": self._name, "cluster": self.cluster}
        waiter = Callback(self._on_hello, self._on_connection_error)
        self._send(hello, _Request(hello, [waiter], 0, -math.inf, repeat=False))

    def disconnected(self, trouble: str) -> None:
        self.trouble = trouble
        self.ready = self.blocked = self._subscribed = False
        self._framer = Framer()
        self._output.clear()
        self._sent.clear()
        self._retries.clear()
        self.proposer.disconnected()
        for request in list(self._requests):
            request.sent = False
            if not request.repeat:
                del self._requests[request]
                request.fail(Unreachable(trouble))
        self._unsent = list(self._requests)

    def receive(self, data: bytes | memoryview) -> None:
        """Raises an Error if the core must stop, and Unreachable if only this connection must."""
        for message, size in self._framer.feed(data):
            if self.failure:
                return
            try:
                if message.get("id") is None:
                    self._on_event(message, size)
                else:
                    self._on_reply(message)
            except (LookupError, TypeError) as error:
                raise ProtocolError(f"it sent a malformed message: {error!r}") from error
            except Unreachable:
                if self._subscriber:  # what came before the daemon's farewell still counts
                    self._subscriber._on_drained()
                raise
        if self._subscriber:
            self._subscriber._on_drained()

    def outgoing(self) -> bytes:
        """Acts on the time, and returns the bytes to write."""
        now = self._clock()
        self.proposer.end_gathering()
        if now >= self._sweep_at():
            self._sweep(now)
        if self.ready and not self.blocked:
            self._send_requests(now)
            if self._subscribed and now >= self._applied_at:
                self._output.append(self._framer.encode({"op": "applied", "index": self._applied}))
                self._applied_at, self._applied_bytes = math.inf, 0
        data = b"".join(self._output)
        self._output.clear()
        return data

    def next_wake(self) -> float:
        """When `outgoing` next has something to do."""
        if not self.ready or self.blocked:
            return self._sweep_at()
        applied_at = self._applied_at if self._subscribed else math.inf
        return min(self._sweep_at(), self._retry_at, self.proposer.resend_at, applied_at)

    def fail(self, error: Error) -> None:
        """Stops for good, and tells everyone who waits."""
        self.failure, self.ready = error, False
        self.proposer.fail_all(error)
        requests, self._requests = self._requests, {}
        for request in requests:
            request.fail(error)

    def obstacle(self) -> Error | None:
        """What keeps requests from being served, if it is known."""
        if not self.ready:
            return Unreachable(self.trouble)
        if self.role and self.role.leader is None:
            return NoLeader(f"the node {self.node} has no leader; `raftsidecar status` says why")
        return None

    def _send(self, message: Message, owner: _Request | Batch) -> None:
        self._last_id += 1
        message["id"] = self._last_id
        self._sent[self._last_id] = owner
        self._output.append(self._framer.encode(message))

    def _send_requests(self, now: float) -> None:
        if self.proposer.needs_session(now) and not self._opening_session:
            self._opening_session = True
            self.request({"op": "session"}, Callback(self._on_session, self._no_session), math.inf)
        has_leader = self.role is None or self.role.leader is not None
        for message, batch in self.proposer.requests(now, has_leader):
            self._send(message, batch)
        if now >= self._retry_at:
            self._unsent[:0], self._retries, self._retry_at = self._retries, [], math.inf
        for request in self._unsent:
            if request not in self._requests or all(each.done() for each in request.waiters):
                self._requests.pop(request, None)
                continue
            request.sent = True
            self._send(request.message | {"timeout_ms": timeout_ms(request.deadline, now)}, request)
        self._unsent.clear()

    def _sweep_at(self) -> float:
        deadline = min(self._next_deadline, self.proposer.next_deadline)
        return max(deadline, self._swept_at + _SWEEP_SECONDS)

    def _sweep(self, now: float) -> None:
        self._swept_at, self._next_deadline = now, math.inf
        self.proposer.expire(now, self.obstacle())
        for request in list(self._requests):
            if now >= request.deadline + (GRACE_SECONDS if request.sent else 0):
                del self._requests[request]
                late = Timeout(f"{request.message['op']} got no answer in {request.timeout:g} s")
                request.fail(self.obstacle() or request.refusal or late)
            else:
                self._next_deadline = min(self._next_deadline, request.deadline)
        self._unsent = [request for request in self._unsent if request in self._requests]

    def _on_reply(self, reply: Message) -> None:
        owner = self._sent.pop(reply["id"], None)
        if isinstance(owner, Batch):
            self.proposer.answered(owner, reply)
        elif owner is not None and reply.get("error") is None:
            self._requests.pop(owner, None)
            for waiter in owner.waiters:
                if not waiter.done():
                    waiter.set_result(reply)
        elif owner is not None:
            owner.sent, owner.refusal = False, _error_in(reply)
            if owner.refusal.code in RETRIED and self._clock() < owner.deadline:
                self._retries.append(owner)
                self._retry_at = min(self._retry_at, self._clock() + RETRY_SECONDS)
            else:
                self._requests.pop(owner, None)
                owner.fail(owner.refusal)

    def _on_event(self, event: Message, size: int) -> None:
        op, subscriber = event.get("op"), self._subscriber
        if op == "entries" and subscriber:
            subscriber._on_entries(event.get("entries") or (), event["through"], size)
        elif op == "restore" and subscriber:
            data, done = event.get("data") or b"", bool(event.get("done"))
            subscriber._on_restore(event["index"], event.get("offset") or 0, data, done)
        elif op == "snapshot_request" and subscriber:
            subscriber._on_snapshot_request(event["index"])
        elif op == "role":
            role = Role(event["role"], event.get("leader") or None, event["term"])
            if role != self.role:
                self.role = role
                self.on_role(role)
        elif op == "closed":
            error = _error_in(event)
            if event.get("scope") == "subscription" and error.code not in RETRIED:
                raise error
            self._on_connection_error(error)

    def _on_connection_error(self, error: Error) -> None:
        if error.code in _FATAL:
            raise error
        raise Unreachable(f"the daemon ended the connection: {error}")

    def _on_hello(self, reply: Message) -> None:
        self.ready = True
        self.hellos += 1
        self.node = reply["node"]
        self.cluster = self.cluster or reply.get("cluster")
        self._window_bytes = reply["limits"]["window_bytes"]
        self.proposer.session_ttl = reply["limits"]["session_ttl_ms"] / 1000
        if self._subscriber:
            waiter = Callback(self._on_subscribed, self._no_subscription)
            message = {"op": "subscribe", **self._subscriber._resume()}
            self.request(message, waiter, math.inf, repeat=False)

    def _on_subscribed(self, reply: Message) -> None:
        assert self._subscriber
        self.cluster, self._subscribed = reply["cluster"], True
        self._subscriber._on_subscribed(reply["cluster"], reply["commit"])

    def _no_subscription(self, error: Error) -> None:
        if self.ready:  # else the connection has ended, and the next one subscribes again
            raise error

    def _on_session(self, reply: Message) -> None:
        self._opening_session = False
        self.cluster = reply["cluster"]
        self.proposer.open_session(reply["session"])

    def _no_session(self, error: Error) -> None:
        self._opening_session = False
        self.proposer.fail_all(error)


def _error_in(message: Message) -> Error:
    error = message["error"]
    return from_code(error["code"], error.get("message") or error["code"])
