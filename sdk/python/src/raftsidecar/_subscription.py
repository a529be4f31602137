"""What every reader of the log shares: a link, a position, and those who wait on it."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

from ._calls import checked_index, checked_name, checked_seconds
from ._commands import RawEntry
from ._frames import Message
from ._link import Link, Settings, logger
from .errors import Closed, Error, ProtocolError, Timeout

Value = TypeVar("Value")

CHUNK_BYTES = 1 << 20
# As a size for Core.applied: the daemon should hear of it at once.
WHOLE_WINDOW = 1 << 40


class Subscription:
    """A stream of entries on a connection of its own."""

    def __init__(
        self, settings: Settings, cluster: str | None, through: int, wants_results: bool = False
    ) -> None:
        cluster = cluster and checked_name("a cluster's ID", cluster)
        self._through = through
        self._first_commit: int | None = None
        self._started = False
        self._restored_bytes = 0
        self._watchers: dict[asyncio.Future[Any], Callable[[], Any]] = {}
        self._link = Link(
            settings, self._on_stop, cluster=cluster, subscriber=self, wants_results=wants_results
        )

    @property
    def index(self) -> int:
        """The index that this reader has reached. Another can wait for it with `min_index`."""
        return self._through

    @property
    def cluster(self) -> str | None:
        """The ID of the cluster that the entries come from."""
        return self._link.core.cluster

    async def close(self) -> None:
        """Ends the stream. Calls that are under way fail with `closed`."""
        await self._link.close()

    async def wait_closed(self) -> None:
        """Returns once it is closed, and raises the error if it stops on one."""
        try:
            await self._until(lambda: False, math.inf, "")
        except Closed:
            return

    async def _start(self) -> None:
        """Waits for the daemon, and then, with no limit, for all that it had committed."""
        try:
            await self._subscribed(self._link.settings.timeout)
            await self._until(lambda: self._through >= (self._first_commit or 0), math.inf, "")
        except BaseException:
            await self.close()
            raise
        self._started = True

    async def _subscribed(self, timeout: float) -> None:
        await self._until(lambda: self._first_commit is not None, timeout, "the subscription")

    async def _catch_up(self, local: bool, min_index: int | None, timeout: float | None) -> None:
        link = self._link
        timeout = link.settings.timeout if timeout is None else checked_seconds("timeout", timeout)
        deadline = link.loop.time() + timeout
        if min_index is not None:
            index = checked_index("min_index", min_index)
        else:
            index = 0 if local else (await link.request({"op": "read"}, timeout))["index"]
        if self._first_commit is None:  # after a fork
            await self._subscribed(deadline - link.loop.time())
        index = max(index, self._first_commit or 0)
        await self._until(
            lambda: self._through >= index, deadline - link.loop.time(), f"index {index}"
        )

    async def _until(self, check: Callable[[], Value], timeout: float, what: str) -> Value:
        """The first true value of `check`, which runs now and after each step of the stream."""
        self._link.check()
        if value := check():
            return value
        loop = self._link.loop
        future: asyncio.Future[Value] = loop.create_future()
        self._watchers[future] = check
        timer = loop.call_later(timeout, self._expire, future, what) if timeout < math.inf else None
        try:
            return await future
        finally:
            del self._watchers[future]
            if timer:
                timer.cancel()

    def _expire(self, future: asyncio.Future[Any], what: str) -> None:
        if not future.done():
            late = Timeout(f"the wait for {what} timed out, at index {self._through}")
            future.set_exception(self._link.core.obstacle() or late)

    def _notify(self) -> None:
        for future, check in self._watchers.items():
            if future.done():
                continue
            try:
                if value := check():
                    future.set_result(value)
            except StopIteration as error:  # a future cannot carry it
                future.set_exception(RuntimeError(f"the condition raised {error!r}"))
            except Exception as error:
                future.set_exception(error)

    def _on_stop(self, error: Error) -> None:
        for future in self._watchers:
            if not future.done():
                future.set_exception(error.for_call())
        # Until it has started, the error is raised to whoever starts it.
        if self._started and not isinstance(error, Closed):
            self._link.settings.report(error)

    def _check_offset(self, offset: int, data: bytes) -> None:
        if offset not in (0, self._restored_bytes):
            raise ProtocolError(f"a snapshot jumped from byte {self._restored_bytes} to {offset}")
        self._restored_bytes = offset + len(data)

    async def _upload(self, index: int, chunks: AsyncIterator[bytes]) -> None:
        """Sends a snapshot. If the daemon stops taking it, it will ask again."""
        offset, buffer = 0, bytearray()
        async for chunk in chunks:
            for start in range(0, len(chunk), CHUNK_BYTES):
                buffer += chunk[start : start + CHUNK_BYTES]
                if len(buffer) >= CHUNK_BYTES:
                    if not await self._send_chunk(index, offset=offset, data=buffer, done=False):
                        return
                    offset, buffer = offset + len(buffer), bytearray()
        await self._send_chunk(index, offset=offset, data=buffer, done=True)

    async def _send_chunk(self, index: int, **fields: object) -> bool:
        message = {"op": "snapshot_chunk", "index": index, **fields}
        try:
            await self._link.request(message, math.inf, repeat=False)
        except Error as error:
            logger.info("the snapshot at index %d was not taken: %s", index, error)
            return False
        return True

    def _resume(self) -> Message:
        raise NotImplementedError

    def _on_subscribed(self, cluster: str, commit: int) -> None:
        if self._first_commit is None:
            self._first_commit = commit

    def _on_entries(self, entries: Sequence[RawEntry], through: int, size: int) -> None:
        raise NotImplementedError

    def _on_restore(self, index: int, offset: int, data: bytes, done: bool) -> None:
        raise ProtocolError("it sent a snapshot to a subscriber that is no replica")

    def _on_snapshot_request(self, index: int) -> None:
        raise ProtocolError("it asked a subscriber that is no replica for a snapshot")

    def _on_drained(self) -> None:
        self._notify()
