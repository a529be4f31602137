"""Gathers commands into requests, numbers them in a session, and resends them. No I/O.

A request keeps its numbers through every resend, so the cluster applies it at most once. It counts
as "not applied" only while every copy of it has been answered so.
"""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ._calls import GRACE_SECONDS, RETRIED, RETRY_SECONDS, Options, Waiter, timeout_ms
from ._frames import Message
from ._results import Failure
from .errors import Error, Outcome, SessionExpired, Timeout, from_code

# A command weighs its bytes plus a fixed amount, so one sum bounds both size and count.
_COMMAND_WEIGHT = 1 << 10
_BATCH_WEIGHT = 400 << 10  # about 350 commands of 128 bytes
_WINDOW_WEIGHT = 16 << 20
_WINDOW_REQUESTS = 2048
_LOGGED_REFUSALS = frozenset({"fenced", "key_mismatch", "table_full"})


@dataclass(slots=True, eq=False)
class Batch:
    """One propose request. It has a waiter for each command, or one for all."""

    options: Options
    deadline: float
    commands: list[bytes] = field(default_factory=list)
    waiters: list[Waiter] = field(default_factory=list)
    event_times: dict[int, int] = field(default_factory=dict)  # by position
    weight: int = 0
    seq: int = 0
    index: int | None = None
    unanswered: int = 0  # copies on this connection
    in_doubt: bool = False  # a copy may have reached a leader
    settled_sent: int = 0
    refusal: Error | None = None

    def outcome(self) -> Outcome:
        if self.index is not None:
            return "applied"
        return "unknown" if self.in_doubt or self.unanswered else "not_applied"

    def part(self, positions: list[int] | range) -> Batch:
        """A new request of some of these calls."""
        part = Batch(self.options, self.deadline, in_doubt=self.outcome() == "unknown")
        for new, old in enumerate(positions):
            part.commands.append(self.commands[old])
            part.waiters.append(self.waiters[old])
            part.weight += len(self.commands[old]) + _COMMAND_WEIGHT
            if old in self.event_times:
                part.event_times[new] = self.event_times[old]
        return part

    def fail(self, error: Error, outcome: Outcome | None = None) -> None:
        for position, waiter in enumerate(self.waiters):
            if not waiter.done():
                index = None if self.index is None else self.index + position
                waiter.set_exception(error.for_call(outcome or self.outcome(), index))


class Proposer:
    """One session's commands, from the call to its result.

    With `wants_results` a call ends when `deliver` gives its result, and without, at its commit.
    """

    def __init__(
        self, clock: Callable[[], float], wake: Callable[[], None], wants_results: bool
    ) -> None:
        self._clock = clock
        self._wake = wake
        self._wants_results = wants_results
        # A driver that sends a full request at once lets the cluster work while the next is made.
        self.on_full: Callable[[], None] = lambda: None
        self.session = 0
        self.session_ttl = 600.0
        self.next_deadline = math.inf
        self.resend_at = math.inf
        self._gathering: Batch | None = None
        self._queue: deque[Batch] = deque()  # not yet numbered
        self._unsettled: dict[int, Batch] = {}  # by seq, in order
        self._committed: dict[Batch, None] = {}  # waiting for the replica to get there
        self._calls: dict[int, Batch] = {}  # by seq, until their results come
        self._holes: list[int] = []  # a heap: the last number of each request given up
        self._weight = 0
        self._next_seq = 1
        self._expired = False
        self._last_used = 0.0

    def submit(
        self, command: bytes, waiter: Waiter, options: Options, event_time: int | None = None
    ) -> None:
        """Adds a command to the request that is being gathered."""
        batch = self._gathering
        if batch is None or (batch.options is not options and batch.options != options):
            batch = self._start(options)
            self._gathering = batch if options.key is None else None
        if event_time is not None:
            batch.event_times[len(batch.commands)] = event_time
        batch.commands.append(command)
        batch.waiters.append(waiter)
        batch.weight += len(command) + _COMMAND_WEIGHT
        if batch.weight >= _BATCH_WEIGHT:
            self._gathering = None
            self.on_full()

    def submit_together(
        self, commands: list[bytes], waiter: Waiter, options: Options, event_times: dict[int, int]
    ) -> None:
        """Adds commands that commit together or not at all."""
        self._gathering = None
        batch = self._start(options)
        batch.commands, batch.waiters, batch.event_times = commands, [waiter], event_times
        batch.weight = sum(map(len, commands)) + _COMMAND_WEIGHT * len(commands)

    def end_gathering(self) -> None:
        """Later calls get a request, and so a deadline, of their own."""
        self._gathering = None

    def needs_session(self, now: float) -> bool:
        """Whether commands wait for a session. It leaves one that may be about to expire."""
        if self._expired and not any(batch.unanswered for batch in self._unsettled.values()):
            self._leave_session()
        if not self._queue:
            return False
        if not self._unsettled and now - self._last_used > self.session_ttl / 2:
            self._leave_session()
        return not self.session

    def open_session(self, session: int) -> None:
        self.session, self._next_seq, self._last_used = session, 1, self._clock()

    def requests(self, now: float, has_leader: bool) -> Iterator[tuple[Message, Batch]]:
        """What to send now, in order."""
        if not self.session or self._expired:
            self.resend_at = math.inf
            return
        # A request that waits behind a hole must tell the daemon to skip it. A second copy puts
        # the first in doubt, so that is left until it can help.
        hole = 0
        while has_leader and self._holes and self._holes[0] <= self._settled():
            hole = heapq.heappop(self._holes)
        if hole or now >= self.resend_at:
            self.resend_at = math.inf
            for batch in self._unsettled.values():
                if not batch.unanswered or batch.settled_sent < hole:
                    yield self._request(batch, now), batch
        while (
            self._queue
            and self.resend_at == math.inf
            and self._weight < _WINDOW_WEIGHT
            and len(self._unsettled) < _WINDOW_REQUESTS
        ):
            batch = self._queue.popleft()
            if any([waiter.done() for waiter in batch.waiters]):
                batch = batch.part([at for at, each in enumerate(batch.waiters) if not each.done()])
            if batch.commands:
                self._track(batch, self._next_seq)
                self._next_seq += len(batch.commands)
                yield self._request(batch, now), batch

    def answered(self, batch: Batch, reply: Message) -> None:
        """Takes the daemon's answer to one copy of a request."""
        batch.unanswered -= 1
        if self._unsettled.get(batch.seq) is not batch:
            return
        if reply.get("error") is None:
            self._succeed(batch, reply["index"])
            return
        code = reply["error"]["code"]
        error = from_code(code, reply["error"].get("message") or code)
        batch.in_doubt |= not reply["error"].get("not_applied")
        if code in _LOGGED_REFUSALS:
            self._forget(batch)
            batch.fail(error, "not_applied")
        elif code == "session_expired":
            self._expired = True
        elif code in RETRIED:
            batch.refusal = None if code == "bad_seq" else error
            if batch.unanswered:
                return
            if self._clock() >= batch.deadline:
                self._give_up(batch, self._timeout(batch, None))
            else:
                self.resend_at = min(self.resend_at, self._clock() + RETRY_SECONDS)
        elif len(batch.waiters) > 1:
            self._split(batch)
        else:
            self._give_up(batch, error)

    def deliver(self, results: dict[int, object]) -> None:
        """Ends the calls whose commands the replica has just applied."""
        calls = self._calls
        for first in [seq for seq in results if seq in calls]:
            batch = calls.pop(first)
            for seq, waiter in enumerate(batch.waiters, first):
                result = results.get(seq, results)
                if type(result) is Failure:
                    _resolve(waiter, result)
                elif result is not results and not waiter.done():
                    waiter.set_result(result)

    def reached(self, through: int, result_at: Callable[[int], object]) -> None:
        """Ends the calls that the replica has passed unseen: a repeated key, or a restore."""
        for batch in [each for each in self._committed if (each.index or 0) <= through]:
            self._forget(batch)
            for index, waiter in enumerate(batch.waiters, batch.index or 0):
                if not waiter.done():
                    _resolve(waiter, result_at(index))

    def disconnected(self) -> None:
        for batch in self._unsettled.values():
            batch.in_doubt |= batch.unanswered > 0
            batch.unanswered = 0
        if self._unsettled:
            self.resend_at = 0

    def expire(self, now: float, obstacle: Error | None) -> None:
        """Fails the calls that are out of time. `obstacle` is what keeps all from being sent."""
        self.next_deadline = math.inf
        waiting, self._queue = self._queue, deque()
        for batch in waiting:
            if now >= batch.deadline:
                batch.fail(self._timeout(batch, obstacle))
            else:
                self._queue.append(batch)
                self.next_deadline = min(self.next_deadline, batch.deadline)
        for batch in [*self._unsettled.values(), *self._committed]:
            deadline = batch.deadline + (GRACE_SECONDS if batch.unanswered else 0)
            if now >= deadline:
                self._give_up(batch, self._timeout(batch, obstacle))
            else:
                self.next_deadline = min(self.next_deadline, batch.deadline)

    def fail_all(self, error: Error) -> None:
        self._gathering = None
        for batch in [*self._committed, *self._unsettled.values()]:
            self._give_up(batch, error)
        while self._queue:
            self._queue.popleft().fail(error)

    def _start(self, options: Options) -> Batch:
        batch = Batch(options, self._clock() + options.timeout)
        self._queue.append(batch)
        self.next_deadline = min(self.next_deadline, batch.deadline)
        self._wake()
        return batch

    def _settled(self) -> int:
        return next(iter(self._unsettled), self._next_seq) - 1

    def _request(self, batch: Batch, now: float) -> Message:
        batch.unanswered += 1
        batch.settled_sent = self._settled()
        request: dict[str, Any] = {
            "op": "propose",
            "session": self.session,
            "seq": batch.seq,
            "settled": batch.settled_sent,
            "timeout_ms": timeout_ms(batch.deadline, now),
            "commands": batch.commands,
        }
        if batch.options.key is not None:
            request["key"] = batch.options.key
        if batch.options.fence is not None:
            request["fence"] = batch.options.fence
        if batch.event_times:
            request["event_times"] = list(map(batch.event_times.get, range(len(batch.commands))))
        return request

    def _track(self, batch: Batch, seq: int) -> None:
        batch.seq = seq
        self._unsettled[seq] = batch
        self._weight += batch.weight
        if self._wants_results:
            self._calls[seq] = batch

    def _settle(self, batch: Batch) -> None:
        if self._unsettled.get(batch.seq) is batch:
            del self._unsettled[batch.seq]
            self._weight -= batch.weight

    def _forget(self, batch: Batch) -> None:
        self._settle(batch)
        self._committed.pop(batch, None)
        if self._calls.get(batch.seq) is batch:
            del self._calls[batch.seq]

    def _succeed(self, batch: Batch, index: int) -> None:
        self._settle(batch)
        self._last_used = self._clock()
        batch.index = index
        if self._wants_results:
            self._committed[batch] = None
            return
        for position, waiter in enumerate(batch.waiters, index):
            if not waiter.done():
                waiter.set_result(position)

    def _give_up(self, batch: Batch, error: Error) -> None:
        if batch.index is None:
            heapq.heappush(self._holes, batch.seq + len(batch.commands) - 1)
        self._forget(batch)
        batch.fail(error)

    def _split(self, batch: Batch) -> None:
        """One bad command must not fail the calls that happened to share its request."""
        self._forget(batch)
        count = len(batch.commands)
        for positions in (range(count // 2), range(count // 2, count)):
            self._track(batch.part(positions), batch.seq + positions.start)
        self._unsettled = dict(sorted(self._unsettled.items()))
        self.resend_at = 0

    def _leave_session(self) -> None:
        """Requests that were certainly not applied start again in the next session, in order."""
        for batch in reversed(list(self._unsettled.values())):
            self._forget(batch)
            if batch.in_doubt:
                batch.fail(SessionExpired("the session expired before the command was answered"))
            else:
                self._queue.appendleft(batch)
        self._calls.clear()
        self._holes.clear()
        self.session, self._expired, self.resend_at = 0, False, math.inf

    @staticmethod
    def _timeout(batch: Batch, obstacle: Error | None) -> Error:
        seconds = f"{batch.options.timeout:g} s"
        if batch.index is not None:
            return Timeout(f"the command is committed, but this replica lags by over {seconds}")
        cause = obstacle or batch.refusal
        # Codes such as no_leader mean "not applied", so a call in doubt never gets them.
        if cause and (batch.outcome() == "not_applied" or cause.code == "unreachable"):
            return cause
        detail = f": {cause.message}" if cause else ""
        return Timeout(f"the command was not committed within {seconds}{detail}")


def _resolve(waiter: Waiter, result: object) -> None:
    if waiter.done():
        return
    if not isinstance(result, Failure):
        waiter.set_result(result)
    elif isinstance(result.error, StopIteration):  # a future cannot carry it
        wrapped = RuntimeError("the command raised StopIteration")
        wrapped.__cause__ = result.error
        waiter.set_exception(wrapped)
    else:
        waiter.set_exception(result.error)
