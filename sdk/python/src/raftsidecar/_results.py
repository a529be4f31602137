"""The results of commands with an idempotency key, kept as part of the replicated state."""

from __future__ import annotations

import builtins
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, NamedTuple

from ._values import Codec
from .errors import CommandFailed, ResultUnavailable, UnknownType, UnsupportedValue

# These are part of the class format: every replica must keep the same results.
MAX_RESULTS = 200_000
MAX_RESULT_BYTES = 1 << 20
MAX_TOTAL_BYTES = 64 << 20
KEEP_MS = 24 * 60 * 60 * 1000


class Failure(NamedTuple):
    """The result of a command that raised."""

    error: Exception


class KeptResults:
    """Encoded results by index, oldest first."""

    def __init__(self, codec: Codec, rows: Iterable[list[Any]] = ()) -> None:
        self._codec = codec
        self._kept: OrderedDict[int, tuple[int, bool, bytes]] = OrderedDict(
            (index, (time, failed, data)) for index, time, failed, data, *_ in rows
        )
        self._bytes = sum(len(data) for _, _, data in self._kept.values())

    def rows(self) -> list[list[Any]]:
        """As a snapshot holds them."""
        return [[index, *kept] for index, kept in self._kept.items()]

    def keep(self, index: int, time: int, result: object) -> None:
        """Keeps a result if it can be encoded, and drops those that it displaces."""
        try:
            if isinstance(result, Failure):
                data = self._encode_error(result.error)
            else:
                data = self._codec.encode(result)
        except UnsupportedValue:
            return
        if len(data) > MAX_RESULT_BYTES:
            return
        kept = self._kept
        kept[index] = (time, isinstance(result, Failure), data)
        self._bytes += len(data)
        while (
            len(kept) > MAX_RESULTS
            or self._bytes > MAX_TOTAL_BYTES
            or time - next(iter(kept.values()))[0] > KEEP_MS
        ):
            self._bytes -= len(kept.popitem(last=False)[1][2])

    def result_at(self, index: int) -> object:
        """The value that the command at this index returned, or a Failure."""
        reason = "a snapshot passed over it, it was skipped, or it is no longer kept"
        if index in self._kept:
            _, failed, data = self._kept[index]
            try:
                value = self._codec.decode(data)
                return Failure(self._rebuild_error(index, *value)) if failed else value
            except (UnknownType, UnsupportedValue) as error:
                reason = error.message
        return unavailable(index, reason)

    def _encode_error(self, error: Exception) -> bytes:
        try:
            text = str(error).encode(errors="replace").decode()
        except Exception:  # a broken __str__ is the user's, and the same everywhere
            text = ""
        summary = [type(error).__name__, text]
        try:
            return self._codec.encode([*summary, list(error.args), dict(vars(error))])
        except UnsupportedValue:
            return self._codec.encode(summary)

    def _rebuild_error(self, index: int, name: str, text: str, *detail: Any) -> Exception:
        kind = self._codec.types.get(name) or getattr(builtins, name, None)
        if isinstance(kind, type) and issubclass(kind, Exception):
            args, attributes = detail[:2] or ([text], {})
            try:
                # The constructor of a user's exception may take other arguments than `args`.
                error = kind(*args) if kind.__module__ == "builtins" else kind.__new__(kind)
            except TypeError:
                pass
            else:
                error.args = tuple(args)
                vars(error).update(attributes)
                return error
        return CommandFailed(f"the first call with this key raised {name}: {text}", index=index)


def unavailable(index: int, reason: str) -> Failure:
    """The result of a command that was applied, when its real one cannot be given."""
    message = f"the command is at index {index}, but its result is unavailable: {reason}"
    return Failure(ResultUnavailable(message, index=index))
