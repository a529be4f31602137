"""What a caller hands to the protocol core: a waiter, and options that are already checked."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Protocol

from ._values import EPOCH, MAX_SAFE_INTEGER
from .errors import BadRequest, TooLarge

MAX_COMMAND_BYTES = 4 << 20
MAX_NAME_BYTES = 256

# An attempt that failed with one of these is made again, until its deadline.
RETRIED = frozenset({"busy", "no_leader", "timeout", "shutting_down", "bad_seq"})
RETRY_SECONDS = 0.05
# The daemon answers at the deadline, and only its answer can say "not applied": wait for it.
GRACE_SECONDS = 0.5


class Waiter(Protocol):
    """The part of a future that the core uses. One that is done early was cancelled."""

    def done(self) -> bool: ...
    def set_result(self, result: Any, /) -> None: ...
    def set_exception(self, error: BaseException, /) -> None: ...


class Callback:
    """A waiter that acts at once, before the next message is read."""

    def __init__(
        self, on_result: Callable[[Any], object], on_error: Callable[[Any], object]
    ) -> None:
        self.set_result: Any = on_result
        self.set_exception: Any = on_error

    def done(self) -> bool:
        return False


class Fence(NamedTuple):
    """A lock's name and token. A command with a fence is refused once the token is stale."""

    lock: str
    token: int


class Options(NamedTuple):
    """Commands with equal options, and no key, may share a request."""

    timeout: float
    key: str | None = None
    fence: tuple[str, int] | None = None

    def updated(
        self, key: str | None, fence: tuple[str, int] | None, timeout: float | None
    ) -> Options:
        """These options with those that are given, checked."""
        if key is None and fence is None and timeout is None:
            return self
        if fence is not None:
            lock, token = fence
            fence = (checked_name("a lock's name", lock), checked_index("a fence's token", token))
        return Options(
            self.timeout if timeout is None else checked_seconds("timeout", timeout),
            self.key if key is None else checked_name("an idempotency key", key),
            fence or self.fence,
        )


def checked_name(what: str, name: str) -> str:
    """A key or a name that the daemon will take."""
    if not isinstance(name, str) or not name:
        raise BadRequest(f"{what} must be a string that is not empty, not {name!r:.80}")
    try:
        size = len(name.encode())
    except UnicodeError:
        raise BadRequest(f"{what} has a lone surrogate") from None
    if size > MAX_NAME_BYTES:
        raise TooLarge(f"{what} has {size} bytes, and the limit is {MAX_NAME_BYTES}")
    return name


def checked_index(what: str, index: int) -> int:
    """An index or a token that the daemon will take."""
    if type(index) is not int or not 0 <= index <= MAX_SAFE_INTEGER:
        raise BadRequest(f"{what} must be an integer from 0 to 2^53-1, not {index!r:.80}")
    return index


def checked_seconds(what: str, seconds: float) -> float:
    """A duration above zero. math.inf is no limit."""
    if not isinstance(seconds, (int, float)) or not seconds > 0:
        raise BadRequest(f"{what} must be a number of seconds above 0, not {seconds!r:.80}")
    return seconds


def too_large(command: bytes) -> TooLarge:
    """The error for a command over the limit."""
    return TooLarge(f"the command has {len(command)} bytes, and the limit is {MAX_COMMAND_BYTES}")


def unix_ms(what: str, time: datetime | int | None) -> int | None:
    """A time as the protocol has it."""
    if isinstance(time, datetime):
        if time.utcoffset() is None:
            raise BadRequest(f"{what} has no time zone; use datetime.now(timezone.utc) or the like")
        return (time - EPOCH) // timedelta(milliseconds=1)
    if time is not None and (type(time) is not int or abs(time) > MAX_SAFE_INTEGER):
        raise BadRequest(f"{what} must be a datetime or whole Unix milliseconds, not {time!r:.80}")
    return time


def timeout_ms(deadline: float, now: float) -> int:
    """The time left, within what the daemon takes. Rounded up, so its answer is never early."""
    return max(1, math.ceil(min(deadline - now, 24 * 60 * 60) * 1000))
