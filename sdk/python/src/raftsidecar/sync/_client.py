"""The blocking `connect` and `Sidecar`."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar

from .. import _client, _dictionary, _replica
from .._calls import Options, unix_ms
from .._client import Time
from .._core import Role
from .._entries import Entry
from .._machine import ClassMachine, State
from .._storage import StateMachine
from ..errors import Closed, Error
from ._handles import Attachment, Dictionary, Lock, Replica, submit
from ._host import Host, Renewed, make

Value = TypeVar("Value")


def connect(
    socket: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    timeout: float = 15,
    types: Iterable[type] = (),
    on_error: Callable[[Error], object] | None = None,
) -> Sidecar:
    """Connects to the daemon, and waits for one that has yet to start. See raftsidecar.connect."""
    plan = _client.connect(socket, name=name, timeout=timeout, types=types, on_error=on_error)
    sidecar = Sidecar(Host(plan._settings, plan._codec))
    try:
        sidecar._run(lambda twin: twin._start())
    except BaseException:
        sidecar.close()
        raise
    return sidecar


class Sidecar:
    """A client of the daemon beside this app. Threads may share it, and a child may inherit it."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @property
    def node(self) -> str:
        """The name of the daemon's node."""
        return self._connected().node

    @property
    def cluster(self) -> str | None:
        """The cluster's ID, once it is known."""
        return self._host.current()[1].cluster

    @property
    def role(self) -> Role:
        """The node's role as last reported. It is a hint: only a lock excludes others."""
        return self._connected().role

    def roles(self) -> Generator[Role]:
        """Yields the node's role now, and at each change, until the client is closed."""
        with suppress(Closed):
            yield from self._iterate(lambda twin: twin.roles())

    def replicate(
        self,
        initial: State,
        *,
        name: str | None = None,
        types: Iterable[type] = (),
        skip: Iterable[int] = (),
    ) -> Replica[State]:
        """A replica that starts as a copy of `initial`, restored and caught up."""
        machine = ClassMachine(initial, name, [*self._host.codec.types.values(), *types], skip)

        def resume(sidecar: _client.Sidecar) -> _replica.Replica[State]:
            twin = sidecar._replica(machine)
            twin._started = machine.cluster is not None  # in a child, nobody awaits its start
            return twin

        replica = Replica(
            Renewed(self._host, resume), machine, Options(self._host.settings.timeout)
        )
        replica._run(lambda twin: twin._start())
        return replica

    def dictionary(self) -> Dictionary:
        """The ready-made dictionary, as this cluster's state machine."""
        replica = self.replicate(_dictionary.Items(), name=_dictionary.NAME)
        return Dictionary(replica, self._host.codec)

    def attach(self, machine: StateMachine, *, name: str | None = None) -> Attachment:
        """Runs a state machine that has its own storage, and returns once it has caught up."""
        background, twin = self._host.current()
        return Attachment(background, background.run(twin.attach(machine, name=name)))

    def lock(
        self,
        name: str,
        *,
        ttl: float = 10,
        wait: bool = True,
        timeout: float | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> Lock:
        """A lock, for `with`. It waits its turn for ever, or until `timeout`."""
        background, twin = self._host.current()
        lock = make(
            background,
            lambda: twin.lock(name, ttl=ttl, wait=wait, timeout=timeout, on_lost=on_lost),
        )
        return Lock(background, lock)

    def propose(
        self,
        command: object,
        *,
        key: str | None = None,
        fence: tuple[str, int] | None = None,
        event_time: Time | None = None,
        timeout: float | None = None,
    ) -> int:
        """Commits any value, and returns its index. A repeated key gets the first index."""
        background, twin = self._host.current()
        data, time = twin._encode(command), unix_ms("event_time", event_time)
        options = twin._options.updated(key, fence, timeout)
        index: int = submit(background, twin._link, data, options, time)
        return index

    def propose_many(
        self,
        commands: Iterable[object],
        *,
        key: str | None = None,
        fence: tuple[str, int] | None = None,
        event_times: Sequence[Time | None] | None = None,
        timeout: float | None = None,
    ) -> int:
        """Commits all of the values or none, at consecutive indexes, and returns the first."""
        values = list(commands)  # a generator runs here, in its own thread
        return self._run(
            lambda twin: twin.propose_many(
                values, key=key, fence=fence, event_times=event_times, timeout=timeout
            )
        )

    def entries(
        self,
        after: int = 0,
        *,
        since: Time | None = None,
        until: Time | None = None,
        follow: bool = True,
        local: bool = False,
        cluster: str | None = None,
    ) -> Generator[Entry]:
        """Yields each committed command after an index, with `since <= its time < until`."""
        with closing(
            self._iterate(lambda twin: twin._batches(after, since, until, follow, local, cluster))
        ) as batches:
            for batch in batches:
                yield from batch

    def read_index(self, *, timeout: float | None = None) -> int:
        """An index that every finished write is at or before."""
        return self._run(lambda twin: twin.read_index(timeout=timeout))

    def wait(
        self,
        index: int,
        *,
        node: str | None = None,
        applied: bool = False,
        timeout: float | None = None,
    ) -> int:
        """Waits until this or a named node has committed an index, or its replicas applied it."""
        return self._run(lambda twin: twin.wait(index, node=node, applied=applied, timeout=timeout))

    def status(self, *, timeout: float | None = None) -> dict[str, Any]:
        """What `raftsidecar status --json` prints."""
        return self._run(lambda twin: twin.status(timeout=timeout))

    def close(self) -> None:
        """Ends the client, its replicas and its thread."""
        self._host.close()

    def __enter__(self) -> Sidecar:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _connected(self) -> _client.Sidecar:
        twin = self._host.current()[1]
        if not twin.node:  # in a child that has only now connected
            self.status()
        return twin

    def _run(self, work: Callable[[_client.Sidecar], Coroutine[Any, Any, Value]]) -> Value:
        background, twin = self._host.current()
        return background.run(work(twin))

    def _iterate(
        self, start: Callable[[_client.Sidecar], AsyncGenerator[Value]]
    ) -> Generator[Value]:
        background, twin = self._host.current()
        source = start(twin)
        try:
            while step := background.run(_step(source)):
                yield step[0]
        except GeneratorExit:  # any other exception has already ended the source
            background.discard(_close(source))
            raise


async def _step(source: AsyncGenerator[Value]) -> list[Value]:
    async for value in source:
        return [value]
    return []


async def _close(source: AsyncGenerator[Any]) -> None:
    await source.aclose()
