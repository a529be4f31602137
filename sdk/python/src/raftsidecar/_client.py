"""The asyncio front: `connect`, and all that a connection to the daemon offers."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any, TypeVar

from . import _dictionary
from ._calls import (
    MAX_COMMAND_BYTES,
    Options,
    checked_index,
    checked_name,
    checked_seconds,
    too_large,
    unix_ms,
)
from ._core import Role
from ._entries import Entry, Reader, wrap
from ._inspection import declared_types
from ._link import DEFAULT_SOCKET, Link, Settings
from ._lock import Lock
from ._machine import ClassMachine, State
from ._replica import Replica
from ._storage import Attachment, StateMachine, Worker
from ._subscription import Subscription
from ._values import Codec
from .errors import BadRequest, Closed, Error, TooLarge

_Subscription = TypeVar("_Subscription", bound=Subscription)
Time = datetime | int

_MAX_COMMANDS = 1 << 16
_MAX_REQUEST_BYTES = (16 << 20) - 1024  # a frame, less the request's other fields
_BYTES_BESIDE_COMMAND = 14  # its length and its event time
_ROLES_KEPT = 64


def connect(
    socket: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    timeout: float = 15,
    types: Iterable[type] = (),
    on_error: Callable[[Error], object] | None = None,
) -> Connecting:
    """Connects to the daemon, and waits for one that has yet to start. Await it, or enter it.

    `socket` defaults to RAFTSIDECAR_SOCKET. `name` labels this app in `raftsidecar status`.
    `timeout`, in seconds, is that of this wait and of every call. `types` are the dataclasses and
    enums that values may hold. `on_error` hears of failures in the background, as the log does.
    """
    path = os.fspath(socket or os.environ.get("RAFTSIDECAR_SOCKET") or DEFAULT_SOCKET)
    name = name and checked_name("name", name)
    settings = Settings(path, name, checked_seconds("timeout", timeout), on_error)
    return Connecting(settings, Codec(declared_types(types)))


class Connecting:
    """What `connect` returns."""

    def __init__(self, settings: Settings, codec: Codec) -> None:
        self._settings = settings
        self._codec = codec

    def __await__(self) -> Generator[Any, None, Sidecar]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Sidecar:
        self._sidecar = Sidecar(self._settings, self._codec)
        await self._sidecar._start()
        return self._sidecar

    async def __aexit__(self, *details: object) -> None:
        await self._sidecar.close()


class Sidecar:
    """A client of the daemon beside this app. It belongs to one event loop."""

    def __init__(self, settings: Settings, codec: Codec, cluster: str | None = None) -> None:
        self._settings = settings
        self._codec = codec
        self._options = Options(settings.timeout)
        self._started = False
        self._link = Link(settings, self._on_stop, cluster=cluster)
        self._link.core.on_role = self._on_role
        self._role_listeners: dict[asyncio.Event, deque[Role]] = {}
        # Renewals must not queue behind commands, so locks get a connection of their own.
        self._lock_link: Link | None = None
        self._held_locks: set[Lock] = set()
        self._subscriptions: weakref.WeakSet[Subscription] = weakref.WeakSet()

    @property
    def node(self) -> str:
        """The name of the daemon's node."""
        return self._link.core.node or ""

    @property
    def cluster(self) -> str | None:
        """The cluster's ID, once it is known."""
        return self._link.core.cluster

    @property
    def role(self) -> Role:
        """The node's role as last reported. It is a hint: only a lock excludes others."""
        return self._link.core.role or Role("joining", None, 0)

    async def roles(self) -> AsyncGenerator[Role]:
        """Yields the node's role now, and at each change, until the client is closed."""
        changed, core = asyncio.Event(), self._link.core
        roles = self._role_listeners[changed] = deque([core.role] if core.role else [], _ROLES_KEPT)
        try:
            while not isinstance(core.failure, Closed):
                self._link.check()
                if roles:
                    yield roles.popleft()
                else:
                    changed.clear()
                    await changed.wait()
        finally:
            del self._role_listeners[changed]

    async def replicate(
        self,
        initial: State,
        *,
        name: str | None = None,
        types: Iterable[type] = (),
        skip: Iterable[int] = (),
    ) -> Replica[State]:
        """A replica that starts as a copy of `initial`, restored and caught up.

        `name` defaults to the class's. `types` adds to those that its annotations and its module
        name. `skip` lists indexes not to apply, and must be the same on every replica.
        """
        machine = ClassMachine(initial, name, [*self._codec.types.values(), *types], skip)
        replica = self._replica(machine)
        await replica._start()
        return replica

    async def dictionary(self) -> _dictionary.Dictionary:
        """The ready-made dictionary, as this cluster's state machine."""
        replica = await self.replicate(_dictionary.Items(), name=_dictionary.NAME)
        return _dictionary.Dictionary(replica, self._codec)

    async def attach(self, machine: StateMachine, *, name: str | None = None) -> Attachment:
        """Runs a state machine that has its own storage, and returns once it has caught up."""
        name = checked_name("a replica's name", name or type(machine).__name__)
        worker = Worker()
        try:
            position = await worker.run(machine.position)
            self._link.check()
            attachment = Attachment(self._settings, self._codec, machine, name, worker, position)
        except BaseException:
            await worker.close()
            raise
        await self._own(attachment)._start()
        return attachment

    def lock(
        self,
        name: str,
        *,
        ttl: float = 10,
        wait: bool = True,
        timeout: float | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> Lock:
        """A lock, for `async with`. It waits its turn for ever, or until `timeout`.

        Without `wait` it raises LockHeld. A holder that dies keeps it for `ttl` seconds.
        """
        self._link.check()
        if self._lock_link is None:
            self._lock_link = Link(self._settings, self._on_locks_stop, cluster=self.cluster)
        return Lock(self._lock_link, self._held_locks, name, ttl, wait, timeout, on_lost)

    async def propose(
        self,
        command: object,
        *,
        key: str | None = None,
        fence: tuple[str, int] | None = None,
        event_time: Time | None = None,
        timeout: float | None = None,
    ) -> int:
        """Commits any value, and returns its index. A repeated key gets the first index."""
        data, time = self._encode(command), unix_ms("event_time", event_time)
        options = self._options.updated(key, fence, timeout)
        self._link.check()
        future: asyncio.Future[int] = asyncio.Future(loop=self._link.loop)
        self._link.core.proposer.submit(data, future, options, time)
        return await future

    async def propose_many(
        self,
        commands: Iterable[object],
        *,
        key: str | None = None,
        fence: tuple[str, int] | None = None,
        event_times: Sequence[Time | None] | None = None,
        timeout: float | None = None,
    ) -> int:
        """Commits all of the values or none, at consecutive indexes, and returns the first."""
        encoded = list(map(self._encode, commands))
        if not encoded:
            raise BadRequest("propose_many needs at least one command")
        size = sum(map(len, encoded)) + _BYTES_BESIDE_COMMAND * len(encoded)
        if len(encoded) > _MAX_COMMANDS or size > _MAX_REQUEST_BYTES:
            raise TooLarge(
                f"{len(encoded)} commands take {size} bytes, and one request holds "
                f"{_MAX_COMMANDS} commands or 16 MiB; propose fewer at a time"
            )
        if event_times is not None and len(event_times) != len(encoded):
            raise BadRequest(
                f"there are {len(event_times)} event times for {len(encoded)} commands"
            )
        times = enumerate(unix_ms("an event time", time) for time in event_times or ())
        given = {position: time for position, time in times if time is not None}
        options = self._options.updated(key, fence, timeout)
        self._link.check()
        future: asyncio.Future[int] = self._link.loop.create_future()
        self._link.core.proposer.submit_together(encoded, future, options, given)
        return await future

    async def entries(
        self,
        after: int = 0,
        *,
        since: Time | None = None,
        until: Time | None = None,
        follow: bool = True,
        local: bool = False,
        cluster: str | None = None,
    ) -> AsyncGenerator[Entry]:
        """Yields each committed command after an index, with `since <= its time < until`.

        Without `follow` it ends after the last finished write, or with `local`, after what this
        node knows of. Pass the `cluster` that a stored index came from.
        """
        async with aclosing(self._batches(after, since, until, follow, local, cluster)) as batches:
            async for batch in batches:
                for entry in batch:
                    yield entry

    async def read_index(self, *, timeout: float | None = None) -> int:
        """An index that every finished write is at or before."""
        index: int = (await self._ask({"op": "read"}, timeout))["index"]
        return index

    async def wait(
        self,
        index: int,
        *,
        node: str | None = None,
        applied: bool = False,
        timeout: float | None = None,
    ) -> int:
        """Waits until this or a named node has committed an index, or its replicas applied it."""
        request = {
            "op": "wait",
            "index": checked_index("index", index),
            "node": node and checked_name("a node's name", node),
            "level": "applied" if applied else "committed",
        }
        reached: int = (await self._ask(request, timeout))["index"]
        return reached

    async def status(self, *, timeout: float | None = None) -> dict[str, Any]:
        """What `raftsidecar status --json` prints."""
        status: dict[str, Any] = (await self._ask({"op": "status"}, timeout))["status"]
        return status

    async def close(self) -> None:
        """Ends the client and its replicas. Calls that are under way fail with `closed`."""
        parts: list[Link | Subscription | None] = [
            self._link,
            self._lock_link,
            *self._subscriptions,
        ]
        await asyncio.gather(*(part.close() for part in parts if part))

    async def __aenter__(self) -> Sidecar:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    async def _start(self) -> None:
        try:
            await self.status()  # its reply also comes after the first role event
        except BaseException:
            await self.close()
            raise
        self._started = True

    async def _ask(self, request: dict[str, Any], timeout: float | None) -> dict[str, Any]:
        return await self._link.request(request, self._options.updated(None, None, timeout).timeout)

    async def _batches(
        self,
        after: int,
        since: Time | None,
        until: Time | None,
        follow: bool,
        local: bool,
        cluster: str | None,
    ) -> AsyncGenerator[list[Entry]]:
        span = {"since": unix_ms("since", since), "until": unix_ms("until", until)}
        checked_index("after", after)
        self._link.check()
        reader = self._own(Reader(self._settings, cluster or self.cluster, after, span))
        try:
            end = await reader.end(follow, local)
            while entries := await reader.next_batch(end):
                yield wrap(entries, self._codec)
        finally:
            await reader.close()

    def _encode(self, command: object) -> bytes:
        data = self._codec.encode(command, "the command")
        if len(data) > MAX_COMMAND_BYTES:
            raise too_large(data)
        return data

    def _replica(self, machine: ClassMachine[State]) -> Replica[State]:
        checked_name("a replica's name", machine.name)
        self._link.check()
        return self._own(Replica(self._settings, machine))

    def _own(self, subscription: _Subscription) -> _Subscription:
        self._subscriptions.add(subscription)
        return subscription

    def _on_role(self, role: Role) -> None:
        for changed, roles in self._role_listeners.items():
            roles.append(role)
            changed.set()

    def _on_stop(self, error: Error) -> None:
        for changed in self._role_listeners:
            changed.set()
        if self._started and not isinstance(error, Closed):
            self._settings.report(error)

    def _on_locks_stop(self, error: Error) -> None:
        for lock in list(self._held_locks):
            lock._lose(error.message)
