from __future__ import annotations

import errno
import pickle
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

import msgpack
import pytest
from support import Bank, Overdrawn

import raftsidecar
from raftsidecar import UnsupportedValue, _results, command, testing
from raftsidecar._dictionary import Items
from raftsidecar._machine import ClassMachine

if TYPE_CHECKING:
    from decimal import Decimal


def apply(machine, *call, key=None, time=0):
    index = machine.through + 1
    entry = [index, 1, time, 1, index, machine.codec.encode([call[0], list(call[1:])]), None, key]
    return machine.apply([entry], index, 1).get(index)


def restored(machine, initial):
    other = ClassMachine(initial)
    other.restore(machine.snapshot(), machine.through)
    return other


class Scratch:
    def __init__(self, **fields):
        vars(self).update(fields)

    @command
    def run(self, code):
        exec(code, {"self": self, "errno": errno})


def test_class_is_plain_code_with_no_daemon():
    assert Bank().deposit("x", 5) == 5
    with pytest.raises(RuntimeError, match=r"testing\.entry"):
        Bank().where()
    with testing.entry(index=3, time=7, key="k"):
        assert Bank().where() == [3, 7, "k", None]


def test_arguments_are_checked_and_travel_by_position():
    class Shop:
        @command(name="order")
        def place(self, item, count=1, gift=False): ...

    def encode(*args, **kwargs):
        return msgpack.unpackb(ClassMachine(Shop()).encode_call(Shop.place, args, kwargs))

    assert encode(item="a") == ["order", ["a"]]
    assert encode("a", gift=True) == ["order", ["a", 1, True]]
    with pytest.raises(TypeError, match="item"):
        encode()
    with pytest.raises(raftsidecar.UnknownCommand, match=r"Shop\.method"):
        ClassMachine(Shop()).encode_call(Shop().place, ("a",), {})


def test_methods_that_cannot_be_commands_are_refused():
    async def coroutine(self): ...

    for method in (coroutine, lambda self: (yield), lambda self, *, a: 0, staticmethod(len)):
        with pytest.raises(TypeError):
            command(method)


def test_override_runs_in_place_of_the_command():
    class Generous(Bank):
        def deposit(self, account, amount=1):
            return super().deposit(account, amount * 2)

    machine = ClassMachine(Generous())
    call = machine.encode_call(Bank.deposit, ("x", 2), {})
    assert call == machine.encode_call(Generous.deposit, ("x", 2), {})
    assert apply(machine, "deposit", "x", 2) == 4


def test_replica_shares_nothing_with_the_initial_instance_or_a_result():
    initial = Bank()
    machine = ClassMachine(initial)
    apply(machine, "note", 1).append("by the caller")
    assert (initial.notes, machine.state.notes) == ([], [1])


def test_exception_is_the_result_and_earlier_changes_stay():
    machine = ClassMachine(Scratch())
    result = apply(machine, "run", "self.a = 1; raise PermissionError('not yours')")
    assert isinstance(result.error, PermissionError)
    assert machine.state.a == 1


@pytest.mark.parametrize(
    "code",
    [
        "raise MemoryError",
        "open('/no/such/file')",
        "raise OSError('disk')",
        "import no_such_module",
        "raise RecursionError",
        "raise SystemExit",
    ],
)
def test_fault_that_may_be_local_stops_the_replica(code):
    with pytest.raises(raftsidecar.ReplicaFailed, match=r"index 1: .*skip=\[1\]"):
        apply(ClassMachine(Scratch()), "run", code)


def test_unknown_command_or_type_stops_the_replica_unless_skipped():
    record = raftsidecar.Ext(5, msgpack.packb(["Missing", {}]))
    with pytest.raises(raftsidecar.UnknownCommand, match=r"'close'.*newer code.*skip=\[1\]"):
        apply(ClassMachine(Bank()), "close")
    with pytest.raises(raftsidecar.UnknownType, match=r"'Missing'.*skip=\[1\]"):
        apply(ClassMachine(Bank()), "note", record)
    machine = ClassMachine(Bank(), skip=[1, 2])
    apply(machine, "close")
    apply(machine, "note", record)
    assert apply(machine, "deposit", "x") == 1


def test_fields_across_versions_of_the_class():
    old = ClassMachine(Scratch(kept=1, dropped=2, table={"a": 1}))
    new = ClassMachine(Scratch(kept=0, added=[3], table=raftsidecar.Map()))
    apply(new, "run", "self.added.append(4); self.stray = 5")
    new.restore(old.snapshot(), 9)
    assert vars(new.state) == {"kept": 1, "added": [3], "table": {"a": 1}, "dropped": 2}
    assert type(new.state.table) is raftsidecar.Map


@pytest.mark.parametrize(
    "envelope",
    [
        b"",
        b"SQLite format 3",
        msgpack.packb({"format": "raftsidecar.class", "version": 2}),
        msgpack.packb({"format": "raftsidecar.class", "version": 1, "state": [], "results": []}),
        msgpack.packb({"format": "raftsidecar.class", "version": 1, "state": {}, "results": [1]}),
    ],
)
def test_bad_snapshot_changes_nothing(envelope):
    machine = ClassMachine(Bank())
    apply(machine, "deposit", "x")
    with pytest.raises(raftsidecar.BadSnapshot):
        machine.restore(envelope, 9)
    assert (machine.state.balances, machine.through) == ({"x": 1}, 1)


@dataclass
class Hook:
    action: Callable[[], None] | None = None


@pytest.mark.parametrize("hint", ["list[Hook]", "dict[str, threading.Thread]", "bytearray | None"])
def test_annotation_that_cannot_be_snapshotted_is_refused_by_name(hint):
    kind = type("App", (Scratch,), {"__annotations__": {"odd": hint}, "__module__": __name__})
    with pytest.raises(UnsupportedValue, match=r"App\.odd"):
        ClassMachine(kind())


def test_ordinary_annotations_pass():
    @dataclass(slots=True)
    class App:
        RATES: ClassVar[dict[str, Hook]] = {}
        price: Decimal | None = None
        mode: Literal["a", "b"] = "a"
        table: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

        @command
        def switch(self):
            self.mode = "b"

    machine = ClassMachine(App())
    apply(machine, "switch")
    assert restored(machine, App()).state == App(mode="b")


def test_state_that_a_snapshot_would_miss_is_refused_at_the_start():
    with pytest.raises(UnsupportedValue, match=r"Scratch\.guard cannot"):
        ClassMachine(Scratch(guard=threading.Lock()))
    with pytest.raises(UnsupportedValue, match=r"App\.shared belongs to the class"):
        ClassMachine(type("App", (Scratch,), {"shared": {}})())
    with pytest.raises(UnsupportedValue, match="field of a plain class"):
        ClassMachine(type("App", (Scratch, dict), {})())
    with pytest.raises(TypeError, match=r"pass Bank\(\)"):
        ClassMachine(Bank)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("self.a = {'k': []}; self.b = (self.a['k'],)", r"Scratch.a\['k'\] and Scratch.b\[0\] are"),
        ("self.a = []; self.a.append(self.a)", r"Scratch.a.*(are one list|has a cycle)"),
        ("self.a = [bytearray()]", r"Scratch.a\[0\] would be restored as bytes"),
        ("self.a = {'k': range(2)}", r"Scratch.a\['k'\] cannot be replicated: range"),
        ("import collections as c; self.a = [c.defaultdict(int)]", r"Scratch.a\[0\].*defaultdict"),
        ("self.a = chr(0xd800)", r"Scratch.a cannot be replicated: it has a lone surrogate"),
    ],
)
def test_unfit_state_is_found_at_a_commands_first_use_and_at_a_snapshot(code, message):
    machine = ClassMachine(Scratch())
    apply(machine, "run", code)
    for check in (machine.check_after_new_commands, machine.snapshot):
        with pytest.raises(UnsupportedValue, match=message):
            check()


def test_deleted_field_is_refused_since_a_restore_would_bring_it_back():
    machine = ClassMachine(Scratch(pending=1))
    apply(machine, "run", "del self.pending")
    with pytest.raises(UnsupportedValue, match=r"Scratch\.pending was deleted"):
        machine.snapshot()


def test_keyed_results_and_failures_travel_with_the_snapshot():
    machine = ClassMachine(Bank())
    apply(machine, "note", 1, key="a")
    apply(machine, "note", 2)
    apply(machine, "withdraw", "x", 1, key="b")
    apply(machine, "deposit", "x")
    apply(machine, "withdraw", "x", 3, key="c")
    result_at = restored(machine, Bank()).results.result_at
    assert result_at(1) == [1]
    assert isinstance(result_at(2).error, raftsidecar.ResultUnavailable)
    assert repr(result_at(3).error) == "KeyError('x')"
    error = result_at(5).error
    assert (type(error), str(error), error.short) == (Overdrawn, "x is 2 short", 2)


def test_repeat_of_an_unknown_exception_is_command_failed():
    machine = ClassMachine(Scratch())
    apply(machine, "run", "raise type('Odd', (Exception,), {})('why')", key="a")
    error = machine.results.result_at(1).error
    assert (error.code, error.outcome) == ("command_failed", "applied")
    assert "Odd: why" in str(error)


def test_kept_results_are_bounded_by_age_count_and_bytes(monkeypatch):
    monkeypatch.setattr(_results, "MAX_RESULTS", 3)
    monkeypatch.setattr(_results, "MAX_TOTAL_BYTES", 100)
    kept = _results.KeptResults(ClassMachine(Bank()).codec)

    def keep(index, time, result):
        kept.keep(index, time, result)
        return [row[0] for row in kept.rows()]

    assert [keep(index, index, 0) for index in (1, 2, 3, 4)][-1] == [2, 3, 4]
    assert keep(5, 4 + _results.KEEP_MS, "x" * 60) == [4, 5]
    assert keep(6, 4 + _results.KEEP_MS, "x" * 60) == [6]
    assert keep(7, 4 + _results.KEEP_MS, "x" * (1 << 20)) == [6]


@pytest.mark.parametrize(
    "call",
    [
        ("set", 1, b""),
        ("set", "a", "text"),
        ("set", "a"),
        ("delete", None),
        ("compare_and_set", "a", False, b""),
        ("compare_and_set", "a", float("nan"), b""),
    ],
)
def test_dictionary_refuses_other_arguments(call):
    machine = ClassMachine(Items())
    assert isinstance(apply(machine, *call).error, TypeError)
    assert machine.state.items == {}


def test_errors_can_cross_processes():
    error = pickle.loads(pickle.dumps(raftsidecar.Timeout("late", "applied", 7)))
    assert (error.code, error.outcome, error.index) == ("timeout", "applied", 7)
