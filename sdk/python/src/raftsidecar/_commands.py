"""The `command` decorator, and what a command can learn about its entry."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, overload

_Method = TypeVar("_Method", bound=Callable[..., Any])
_MARK = "__raftsidecar_command__"

# The places of an entry's fields in the protocol.
INDEX, TERM, TIME, SESSION, SEQ, COMMAND, EVENT_TIME, KEY = range(8)
RawEntry = Sequence[Any]


class Context(NamedTuple):
    """The entry that is being applied. Times are Unix milliseconds, the same on every replica."""

    index: int  # type: ignore[assignment]
    time: int
    key: str | None
    event_time: int | None


class Cursor:
    """Holds the entry being applied. Setting a slot costs far less than a thread-local."""

    __slots__ = ("entry",)
    entry: RawEntry


class _Applying(threading.local):
    cursor: Cursor | None = None


applying = _Applying()


def context() -> Context:
    """The index, time and idempotency key of the command that is running."""
    cursor = applying.cursor
    if cursor is None:
        raise RuntimeError(
            "context() works only inside a command that a replica applies; "
            "in a unit test, use `with raftsidecar.testing.entry(time=...)`"
        )
    entry = cursor.entry
    return tuple.__new__(Context, (entry[INDEX], entry[TIME], entry[KEY], entry[EVENT_TIME]))


@overload
def command(method: _Method, /) -> _Method: ...
@overload
def command(*, name: str) -> Callable[[_Method], _Method]: ...
def command(method: Any = None, /, *, name: str | None = None) -> Any:
    """Marks a method as a command, and leaves it an ordinary method.

    `name` is its name in the log, which must outlive any renaming of the method.
    """
    if method is None:
        return lambda method: _mark(method, name)
    return _mark(method, name)


def _mark(method: Any, name: str | None) -> Any:
    if not inspect.isfunction(method):
        raise TypeError(f"@command goes on an ordinary method, not on {method!r}")
    if (
        inspect.iscoroutinefunction(method)
        or inspect.isgeneratorfunction(method)
        or inspect.isasyncgenfunction(method)
    ):
        raise TypeError(f"the command {method.__qualname__} may not be async or a generator")
    for parameter in inspect.signature(method).parameters.values():
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            raise TypeError(
                f"arguments travel by position, so {method.__qualname__} "
                f"may not have the keyword-only parameter {parameter.name!r}"
            )
    setattr(method, _MARK, name or method.__name__)
    return method


class Command:
    """A command of one class: its name in the log, and the arguments that it takes."""

    __slots__ = ("fewest", "function", "most", "name", "signature")

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.function = function
        self.signature = inspect.signature(function)
        parameters = list(self.signature.parameters.values())
        single = [each for each in parameters if each.kind is not each.VAR_POSITIONAL]
        self.fewest = sum(each.default is each.empty for each in single[1:])
        self.most = len(single) - 1 if single == parameters else sys.maxsize

    def by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Raises TypeError as the method would, before anything is proposed."""
        try:
            bound = self.signature.bind(None, *args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.function.__qualname__}(): {error}") from None
        if bound.kwargs:  # one was skipped, so its default must travel
            bound.apply_defaults()
        return bound.args[1:]


def commands_of(kind: type) -> dict[Callable[..., Any], Command]:
    """Maps each marked method to its command. An override stands in for the method it overrides."""
    found = {}
    attributes: dict[str, str] = {}
    for base in reversed(kind.__mro__):
        for attribute, method in vars(base).items():
            if inspect.isfunction(method) and (name := getattr(method, _MARK, None)):
                function = getattr(kind, attribute)
                if getattr(kind, attributes.setdefault(name, attribute)) is not function:
                    raise TypeError(f"{kind.__name__} has two commands named {name!r}")
                found[method] = found[function] = Command(name, function)
    return found
