"""A replicated instance of the user's class, for asyncio."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime
from typing import Concatenate, Generic, ParamSpec, TypeVar

from ._calls import Options, checked_seconds, unix_ms
from ._commands import RawEntry
from ._frames import Message
from ._link import Link, Settings
from ._machine import ClassMachine, State
from ._subscription import WHOLE_WINDOW, Subscription
from .errors import Closed, Error, ReplicaFailed, UnsupportedValue

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Caller(Generic[State]):
    """Calls a replica's commands with fixed options."""

    def __init__(
        self,
        link: Link,
        machine: ClassMachine[State],
        options: Options,
        event_time: int | None = None,
    ) -> None:
        self._link = link
        self._machine = machine
        self._options = options
        self._event_time = event_time

    async def call(
        self,
        command: Callable[Concatenate[State, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Applies a command once on every replica, and returns or raises what it did here."""
        data = self._machine.encode_call(command, args, kwargs)
        link = self._link
        if link.core.failure:
            link.check()
        future: asyncio.Future[Result] = asyncio.Future(loop=link.loop)
        link.core.proposer.submit(data, future, self._options, self._event_time)
        return await future

    def using(
        self,
        *,
        key: str | None = None,
        fence: tuple[str, int] | None = None,
        timeout: float | None = None,
        event_time: datetime | int | None = None,
    ) -> Caller[State]:
        """The same replica, with an idempotency key, a fence, a timeout or an event time."""
        time = self._event_time if event_time is None else unix_ms("event_time", event_time)
        return Caller(self._link, self._machine, self._options.updated(key, fence, timeout), time)


class Replica(Subscription, Caller[State]):
    """This process's copy of the replicated state. `Sidecar.replicate` makes one."""

    def __init__(self, settings: Settings, machine: ClassMachine[State]) -> None:
        Subscription.__init__(self, settings, machine.cluster, machine.through, wants_results=True)
        Caller.__init__(self, self._link, machine, Options(settings.timeout))
        self._restoring: list[bytes] = []
        self._uploading: asyncio.Task[object] | None = None
        if machine.failure:
            self._link.stop(machine.failure)

    async def read(
        self,
        query: Callable[[State], Result],
        *,
        local: bool = False,
        min_index: int | None = None,
        timeout: float | None = None,
    ) -> Result:
        """A copy of what `query` returns, on a state that holds every finished write.

        `local` takes the state as it is here, and `min_index` once it has reached that index.
        Neither needs a majority. The query must not change the state.
        """
        await self._catch_up(local, min_index, timeout)
        self._link.check()  # a replica that stopped meanwhile may have applied half an entry
        result: Result = self._machine.codec.detach(query(self._machine.state))
        return result

    async def wait_for(
        self, condition: Callable[[State], Result], *, timeout: float | None = None
    ) -> Result:
        """A copy of the first true value of `condition`, tried after each batch of entries."""
        machine = self._machine

        def check() -> list[Result]:
            value = condition(machine.state)
            return [machine.codec.detach(value)] if value else []

        limit = math.inf if timeout is None else checked_seconds("timeout", timeout)
        if self._first_commit is None:  # after a fork
            await self._catch_up(True, None, limit)
        return (await self._until(check, limit, "the condition"))[0]

    def _resume(self) -> Message:
        self._restoring.clear()
        return {"after": self._through, "replica": self._machine.name}

    def _on_subscribed(self, cluster: str, commit: int) -> None:
        super()._on_subscribed(cluster, commit)
        self._machine.cluster = cluster

    def _on_entries(self, entries: Sequence[RawEntry], through: int, size: int) -> None:
        core = self._link.core
        try:
            results = self._machine.apply(entries, through, core.proposer.session)
        except ReplicaFailed as error:
            if isinstance(error.__cause__, (KeyboardInterrupt, SystemExit)):
                self._link.stop(error)
                raise error.__cause__ from None
            raise
        self._through = through
        core.applied(through, size)
        if results:
            core.proposer.deliver(results)
        try:
            self._machine.check_after_new_commands()
        except UnsupportedValue as error:
            self._report_unfit(error)

    def _on_restore(self, index: int, offset: int, data: bytes, done: bool) -> None:
        self._check_offset(offset, data)
        if offset == 0:
            self._restoring.clear()
        self._restoring.append(data)
        if done:
            snapshot = b"".join(self._restoring)
            self._restoring.clear()
            self._machine.restore(snapshot, index)
            self._through = index
            self._link.core.applied(index, WHOLE_WINDOW)

    def _on_snapshot_request(self, index: int) -> None:
        if self._uploading:
            self._uploading.cancel()
        snapshot, reason = None, f"the replica is at index {self._through}"
        if index == self._through:
            try:
                snapshot = self._machine.snapshot()
            except UnsupportedValue as error:
                self._report_unfit(error)
                # The daemon logs the reason, and the error may quote the state's keys.
                reason = "the state has a value that cannot be encoded; see the app's log"
        self._uploading = self._link.loop.create_task(self._answer(index, snapshot, reason))

    async def _answer(self, index: int, snapshot: bytes | None, reason: str) -> None:
        if snapshot is None:
            await self._send_chunk(index, decline=reason)
        else:
            await self._upload(index, _once(snapshot))

    def _report_unfit(self, error: UnsupportedValue) -> None:
        message = f"no snapshot can be taken, so the log will grow: {error.message}"
        self._link.settings.report(UnsupportedValue(message, index=self._through))

    def _on_drained(self) -> None:
        self._link.core.proposer.reached(self._through, self._machine.results.result_at)
        self._notify()

    def _on_stop(self, error: Error) -> None:
        if not isinstance(error, Closed):
            self._machine.failure = error
        if self._uploading:
            self._uploading.cancel()
        super()._on_stop(error)


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
