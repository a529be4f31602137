"""The committed commands, in batches, for the iterators of both fronts."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ._commands import INDEX, RawEntry
from ._frames import Message
from ._link import Settings
from ._subscription import Subscription
from ._values import Codec


@dataclass(slots=True)
class Entry:
    """One committed command. Times are Unix milliseconds, and `data` is its msgpack."""

    index: int
    term: int
    time: int
    session: int | None
    seq: int | None
    data: bytes
    event_time: int | None
    key: str | None
    _codec: Codec = field(repr=False, compare=False)

    @property
    def command(self) -> Any:
        """A decoded copy. It is decoded only here, so that a bad one cannot break the stream."""
        return self._codec.decode(self.data)


def wrap(entries: Sequence[RawEntry], codec: Codec) -> list[Entry]:
    """The protocol's arrays as entries."""
    return [Entry(e[0], e[1], e[2], e[3], e[4], e[5], e[6], e[7], codec) for e in entries]


class Reader(Subscription):
    """Gives each entry once, in order. The daemon sends more only as batches are taken."""

    def __init__(self, settings: Settings, cluster: str | None, after: int, span: Message) -> None:
        super().__init__(settings, cluster, after)
        self._span = span
        self._events: deque[tuple[Sequence[RawEntry], int, int]] = deque()

    async def end(self, follow: bool, local: bool) -> float:
        """Waits for the subscription, and returns the index at which to stop."""
        await self._subscribed(self._link.settings.timeout)
        if follow:
            return math.inf
        if local:
            return self._first_commit or 0
        index: int = (await self._link.request({"op": "read"}))["index"]
        return index

    async def next_batch(self, end: float) -> Sequence[RawEntry]:
        """The next entries up to `end`, or none once it is reached."""
        while self._through < end:
            while not self._events:
                await self._until(lambda: bool(self._events), math.inf, "")
            entries, self._through, size = self._events.popleft()
            self._link.core.applied(self._through, size)
            if self._through > end:
                entries = [entry for entry in entries if entry[INDEX] <= end]
            if entries:
                return entries
        return ()

    def _resume(self) -> Message:
        self._events.clear()
        return {"after": self._through, **self._span}

    def _on_entries(self, entries: Sequence[RawEntry], through: int, size: int) -> None:
        self._events.append((entries, through, size))
