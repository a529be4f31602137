"""Runs the user's class as a state machine: entries in, results and snapshots out. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from . import _inspection, _records
from ._calls import MAX_COMMAND_BYTES, too_large
from ._commands import (
    COMMAND,
    INDEX,
    KEY,
    SEQ,
    SESSION,
    TIME,
    Cursor,
    RawEntry,
    applying,
    commands_of,
)
from ._results import Failure, KeptResults, unavailable
from ._values import SCALARS, Codec, Map, join_array
from .errors import (
    BadSnapshot,
    Error,
    ReplicaFailed,
    UnknownCommand,
    UnknownType,
    UnsupportedValue,
)

State = TypeVar("State")

_FORMAT = "raftsidecar.class"
_VERSION = 1
_EARLY_CHECK_VALUES = 10_000
_LOCAL_FAULTS = (MemoryError, RecursionError, OSError, ImportError, SystemError)
# Apps raise these for their own rules. The system's always carry an errno.
_BORROWED_FAULTS = (PermissionError, FileNotFoundError, FileExistsError)


class ClassMachine(Generic[State]):
    """The state, and its place in the log. It outlives connections, and a fork."""

    def __init__(
        self,
        initial: State,
        name: str | None = None,
        types: Iterable[type] = (),
        skip: Iterable[int] = (),
    ) -> None:
        _inspection.check_class(initial)
        self._kind = type(initial)
        self.name = name or self._kind.__name__
        self._commands = commands_of(self._kind)
        if not self._commands:
            raise TypeError(f"{self._kind.__name__} has no method marked @raftsidecar.command")
        self.codec = Codec(_inspection.declared_types(types, self._kind, self._commands))
        self._skip = frozenset(skip)
        self._cursor = Cursor()
        self._functions = {each.name: each.function for each in self._commands.values()}
        # Commands move here at their first use, after which the state is checked once.
        self._used: dict[str, Callable[..., Any]] = {}
        self._check_due = False

        self._field_names = frozenset(_records.fields_of(initial))
        self._initial = self._encode_fields(initial)
        _inspection.check_tree(initial)
        # A copy, so that nothing but the log can change it.
        self.state: State = _records.build(self._kind, self.codec.decode(self._initial))
        self.results = KeptResults(self.codec)
        self.cluster: str | None = None
        self.through = 0
        self.failure: Error | None = None

    def encode_call(
        self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> bytes:
        """The command for a call. Any thread may use it."""
        command = self._commands.get(method)
        if command is None:
            raise UnknownCommand(
                f"{getattr(method, '__qualname__', method)!r} is not a command; pass "
                f"{self._kind.__name__}.method, for a method marked @raftsidecar.command"
            )
        if kwargs or not command.fewest <= len(args) <= command.most:
            args = command.by_position(args, kwargs)
        try:
            data = self.codec.encode([command.name, [*args]])
        except UnsupportedValue:
            names = list(command.signature.parameters)[1:]
            for position, value in enumerate(args):
                name = names[min(position, len(names) - 1)]
                self.codec.encode(value, f"in {command.name}, the argument {name}")
            raise
        if len(data) > MAX_COMMAND_BYTES:
            raise too_large(data)
        return data

    def apply(self, entries: Sequence[RawEntry], through: int, session: int) -> dict[int, object]:
        """Returns the results of this session's commands, by their numbers."""
        results: dict[int, object] = {}
        state, cursor, used = self.state, self._cursor, self._used
        if self._skip:
            entries = [entry for entry in entries if entry[INDEX] not in self._skip]
        outer, applying.cursor = applying.cursor, cursor
        try:
            for entry, command in zip(entries, self._decode(entries), strict=True):
                if type(command) is not list or len(command) != 2:
                    continue
                name, args = command
                if type(name) is not str or type(args) is not list:
                    continue
                function = used.get(name) or self._first_use(name, entry[INDEX])
                cursor.entry = entry
                try:
                    result = function(state, *args)
                except BaseException as error:
                    result = self._failure_or_stop(error, name, entry[INDEX])
                if entry[KEY] is not None:
                    self.results.keep(entry[INDEX], entry[TIME], result)
                if entry[SESSION] == session:
                    results[entry[SEQ]] = (
                        result if type(result) in SCALARS else self._detach(result, entry[INDEX])
                    )
        finally:
            applying.cursor = outer
        self.through = through
        return results

    def check_after_new_commands(self) -> None:
        """Finds state that no snapshot could hold while it is small, long before one is due."""
        if self._check_due:
            self._check_due = False
            if _inspection.check_tree(self.state, _EARLY_CHECK_VALUES):
                self._encode_fields(self.state)

    def snapshot(self) -> bytes:
        """Raises UnsupportedValue, with the field's name, if the state would not come back."""
        fields = self._encode_fields(self.state)
        _inspection.check_tree(self.state)
        encode = self.codec.encode
        return b"".join(
            [
                b"\x84",  # a map of four
                *map(encode, ("format", _FORMAT, "version", _VERSION, "state")),
                fields,
                encode("results"),
                self.codec.encode_large(self.results.rows(), "results"),
            ]
        )

    def restore(self, data: bytes, index: int) -> None:
        """Replaces all state, or none."""
        what = f"the snapshot at index {index}"
        try:
            envelope = self.codec.decode(data)
            if type(envelope) is not dict or envelope.get("format") != _FORMAT:
                raise BadSnapshot(f"{what} was not written by a replicated class", index=index)
            if envelope.get("version") != _VERSION:
                raise BadSnapshot(
                    f"{what} has version {envelope.get('version')!r}; upgrade this SDK", index=index
                )
            fields = self.codec.decode(self._initial)
            for name, value in envelope["state"].items():
                began_as = type(fields.get(name))
                swapped = {began_as, type(value)} == {dict, Map}
                fields[name] = began_as(value) if swapped else value
            results = KeptResults(self.codec, envelope["results"])
            self.state = _records.build(self._kind, fields)
        except UnknownType as error:
            raise UnknownType(f"{what} needs other code: {error.message}", index=index) from None
        except (UnsupportedValue, LookupError, AttributeError, TypeError, ValueError) as error:
            raise BadSnapshot(f"{what} is malformed: {error!r}", index=index) from None
        self.results = results
        self.through = index

    def _encode_fields(self, state: State) -> bytes:
        fields = _records.fields_of(state)
        if deleted := self._field_names - fields.keys():
            raise UnsupportedValue(
                f"{self._kind.__name__}.{min(deleted)} was deleted, and a restore would bring it "
                "back; set it to None"
            )
        try:
            return self.codec.encode_large(fields, self._kind.__name__)
        except UnsupportedValue:
            for name, value in fields.items():
                self.codec.encode_large(value, f"{self._kind.__name__}.{name}")
            raise

    def _decode(self, entries: Sequence[RawEntry]) -> Iterable[Any]:
        try:
            # The daemon checked that each command is exactly one value, so they can be joined.
            commands: list[Any] = self.codec.decode(join_array([each[COMMAND] for each in entries]))
        except (UnsupportedValue, UnknownType):
            return map(self._decode_one, entries)
        return commands

    def _decode_one(self, entry: RawEntry) -> Any:
        try:
            shape = self.codec.decode_opaque(entry[COMMAND])
            if type(shape) is list and list(map(type, shape)) == [str, list]:
                return self.codec.decode(entry[COMMAND])
        except UnsupportedValue:
            pass  # invalid on every replica, so all ignore it
        except UnknownType as error:
            raise _stop(UnknownType, entry[INDEX], error.message) from None
        return None

    def _first_use(self, name: str, index: int) -> Callable[..., Any]:
        if name not in self._functions:
            raise _stop(UnknownCommand, index, f"{self._kind.__name__} has no command {name!r:.80}")
        self._check_due = True
        return self._used.setdefault(name, self._functions[name])

    def _failure_or_stop(self, error: BaseException, name: str, index: int) -> Failure:
        borrowed = isinstance(error, _BORROWED_FAULTS) and error.errno is None
        if isinstance(error, Exception) and (borrowed or not isinstance(error, _LOCAL_FAULTS)):
            return Failure(error)
        reason = f"{name} raised {error!r}, which may not happen on other nodes"
        raise _stop(ReplicaFailed, index, reason, "Mend the cause and restart") from error

    def _detach(self, result: object, index: int) -> object:
        if type(result) is Failure:
            return result
        try:
            return self.codec.detach(result)
        except Exception as error:  # only this caller copies it, so it must not stop the replica
            return unavailable(index, f"a {type(result).__name__} cannot be copied: {error}")


def _stop(kind: type[Error], index: int, reason: str, remedy: str = "Run newer code") -> Error:
    return kind(
        f"the replica stopped at index {index}: {reason}. "
        f"{remedy}, or pass skip=[{index}] to replicate on every replica",
        index=index,
    )
