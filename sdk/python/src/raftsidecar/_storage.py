"""Feeds a state machine that keeps its state, and its position, in its own storage."""

from __future__ import annotations

import asyncio
import inspect
import tempfile
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Sequence,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Protocol

from ._calls import checked_index
from ._commands import INDEX, RawEntry
from ._entries import Entry, wrap
from ._frames import Message
from ._link import Settings
from ._subscription import WHOLE_WINDOW, Subscription
from ._values import Codec
from .errors import Error, ReplicaFailed


class Position(NamedTuple):
    """How far a state has come, and in which cluster's log."""

    cluster: str
    through: int


class StateMachine(Protocol):
    """Its methods run one at a time. Plain ones share one thread, and `async` ones the loop.

    An exception from any of them stops it.
    """

    def position(self) -> Position | Awaitable[Position | None] | None:
        """What was last stored, or None for an empty state."""

    def apply(self, entries: Sequence[Entry], position: Position, /) -> Awaitable[None] | None:
        """Applies the entries, which may be none, and stores the position in one transaction."""

    def snapshot(self) -> Iterable[bytes] | AsyncIterable[bytes]:
        """Yields the whole state in pieces of any size. Nothing is applied meanwhile."""

    def restore(self, snapshot: IO[bytes], position: Position, /) -> Awaitable[None] | None:
        """Replaces the whole state, and stores the position, in one transaction."""


class Worker:
    """Runs a state machine's methods where they belong."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "raftsidecar state machine")

    async def run(self, method: Callable[..., Any], *args: object) -> Any:
        if inspect.iscoroutinefunction(method):
            return await method(*args)
        loop = asyncio.get_running_loop()
        result = await loop.run_in_executor(self._thread, _call, method, args)
        # A plain function may hand back a coroutine, as under a decorator.
        return await result if inspect.isawaitable(result) else result

    async def close(self) -> None:
        """Waits for a method that is still running, so that its storage can then be closed."""
        await asyncio.to_thread(self._thread.shutdown)


def _call(method: Callable[..., Any], args: tuple[object, ...]) -> Any:
    try:
        return method(*args)
    except StopIteration as error:  # a future cannot carry it
        raise RuntimeError(f"{method!r} raised StopIteration") from error


@dataclass
class _Step:
    """Entries, a snapshot to restore, or with neither, a request for one."""

    index: int
    size: int = 0
    entries: list[RawEntry] | None = None
    snapshot: IO[bytes] | None = None


class Attachment(Subscription):
    """A running state machine. `Sidecar.attach` makes one."""

    def __init__(
        self,
        settings: Settings,
        codec: Codec,
        machine: StateMachine,
        name: str,
        worker: Worker,
        position: Position | None,
    ) -> None:
        cluster, through = position or (None, 0)
        super().__init__(settings, cluster, checked_index("the stored position", through))
        self._codec = codec
        self._machine = machine
        self._name = name
        self._worker = worker
        self._steps: deque[_Step] = deque()
        self._more = asyncio.Event()
        self._spool: IO[bytes] | None = None
        self._task = self._link.loop.create_task(self._work(), name="raftsidecar state machine")

    async def catch_up(self, *, min_index: int | None = None, timeout: float | None = None) -> None:
        """Returns once the storage holds every finished write, or else `min_index`."""
        await self._catch_up(False, min_index, timeout)

    async def close(self) -> None:
        """Ends the stream, and waits until no method of the state machine is running."""
        await super().close()
        await asyncio.wait([self._task])
        await self._worker.close()

    async def _work(self) -> None:
        while True:
            while not self._steps:
                self._more.clear()
                await self._more.wait()
            step = self._steps.popleft()
            try:
                await self._take(step)
            except (Exception, asyncio.CancelledError) as error:
                if self._link.core.failure:  # it was cancelled because it has stopped
                    return
                failure = ReplicaFailed(
                    f"the state machine {self._name} stopped after index {self._through} on "
                    f"{error!r}. Mend the cause and restart",
                    index=self._through,
                )
                failure.__cause__ = error
                self._link.stop(failure)
                return

    async def _take(self, step: _Step) -> None:
        position = Position(self.cluster or "", step.index)
        # A reconnection resumes from what is stored, so it may repeat the step then under way.
        is_new = step.index > self._through
        if step.entries is not None:
            if is_new:
                entries = [entry for entry in step.entries if entry[INDEX] > self._through]
                await self._worker.run(self._machine.apply, wrap(entries, self._codec), position)
        elif step.snapshot is not None:
            with step.snapshot:
                if is_new:
                    step.snapshot.seek(0)
                    await self._worker.run(self._machine.restore, step.snapshot, position)
        else:
            if step.index == self._through:
                async with aclosing(self._snapshot()) as chunks:
                    await self._upload(step.index, chunks)
            else:
                await self._send_chunk(step.index, decline=f"it is at index {self._through}")
            return
        self._through = max(self._through, step.index)
        self._link.core.applied(step.index, step.size)
        self._notify()

    async def _snapshot(self) -> AsyncGenerator[bytes]:
        source = await self._worker.run(self._machine.snapshot)
        chunks: Any = aiter(source) if isinstance(source, AsyncIterable) else iter(source)
        try:
            if isinstance(source, AsyncIterable):
                async for chunk in chunks:
                    yield chunk
            else:
                while (chunk := await self._worker.run(next, chunks, None)) is not None:
                    yield chunk
        finally:
            # An upload may end early, and the generator must let go before anything is applied.
            if inspect.isasyncgen(chunks):
                await chunks.aclose()
            elif inspect.isgenerator(chunks):
                await self._worker.run(chunks.close)

    def _push(self, step: _Step) -> None:
        self._steps.append(step)
        self._more.set()

    def _discard(self) -> None:
        for file in (self._spool, *(step.snapshot for step in self._steps)):
            if file:
                file.close()
        self._spool = None
        self._steps.clear()

    def _resume(self) -> Message:
        self._discard()
        return {"after": self._through, "replica": self._name}

    def _on_entries(self, entries: Sequence[RawEntry], through: int, size: int) -> None:
        last = self._steps[-1] if self._steps else None
        if last and last.entries is not None:  # one transaction takes all that has queued
            last.entries += entries
            last.index, last.size = through, last.size + size
        else:
            self._push(_Step(through, size, entries=list(entries)))

    def _on_restore(self, index: int, offset: int, data: bytes, done: bool) -> None:
        self._check_offset(offset, data)
        if offset == 0 or self._spool is None:
            if self._spool:
                self._spool.close()
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - it outlives this call
        self._spool.write(data)
        if done:
            snapshot, self._spool = self._spool, None
            self._discard()
            self._push(_Step(index, WHOLE_WINDOW, snapshot=snapshot))

    def _on_snapshot_request(self, index: int) -> None:
        self._push(_Step(index))

    def _on_stop(self, error: Error) -> None:
        self._task.cancel()
        self._discard()
        super()._on_stop(error)
