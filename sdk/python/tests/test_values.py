import json
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntFlag
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import ROOT

import raftsidecar
from raftsidecar import BigInt, Ext, Map, UnknownType, UnsupportedValue
from raftsidecar._dictionary import Items
from raftsidecar._machine import ClassMachine
from raftsidecar._values import Codec

VECTORS = json.loads((ROOT / "tests/vectors/values.json").read_text())
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@dataclass
class Point:
    x: object
    y: object


@dataclass(frozen=True, slots=True)
class Tag:
    name: str
    weight: int = 1


class Pair(NamedTuple):
    left: object
    right: object = None


class Colour(Enum):
    RED = "red"


class Access(IntFlag):
    READ = 1
    WRITE = 2


@dataclass
class Box:
    things: list[object] = field(default_factory=list)

    @raftsidecar.command
    def put(self, thing):
        self.things.append(thing)


codec = Codec([Point, Tag, Pair, Colour, Access])
NAMES = [BigInt, Ext, Map, Point, Colour, Decimal, UUID, date, datetime, timedelta, timezone]
SCOPE = {kind.__name__: kind for kind in [*NAMES, deque, defaultdict]}


def exact(value):
    """Differs wherever a type, an order or a value does."""
    if isinstance(value, (set, frozenset)):
        return type(value), sorted(map(repr, map(exact, value)))
    if isinstance(value, dict):
        factory = getattr(value, "default_factory", None)
        return type(value), factory, [(exact(k), exact(v)) for k, v in value.items()]
    if isinstance(value, (list, tuple, deque)):
        return type(value), getattr(value, "maxlen", None), list(map(exact, value))
    if isinstance(value, Point):
        return Point, exact(vars(value))
    return type(value), repr(value)


def cases(section):
    found = [each for each in VECTORS[section] if "python" in each or "hex" in each]
    return pytest.mark.parametrize("vector", found, ids=lambda vector: vector["name"])


def apply(machine, *commands):
    first = machine.through + 1
    entries = [[i, 1, 0, 1, i, data, None, None] for i, data in enumerate(commands, first)]
    return machine.apply(entries, first + len(entries) - 1, 1)


@cases("values")
def test_vector(vector):
    expected = eval(vector["python"], SCOPE)
    decoded = codec.decode(bytes.fromhex(vector["hex"]))
    assert exact(decoded) == exact(expected)
    written = vector.get("python_writes", vector["hex"])
    assert codec.encode(decoded).hex() == codec.encode(expected).hex() == written


@cases("refused")
def test_refused_vector(vector):
    with pytest.raises(UnsupportedValue):
        codec.encode(eval(vector["python"], SCOPE))


@cases("invalid")
def test_command_with_an_invalid_argument_is_ignored(vector):
    machine = ClassMachine(Box())
    put = b"\x92\xa3put\x91"
    apply(machine, put + b"\x01", put + bytes.fromhex(vector["hex"]), put + b"\x02")
    assert machine.state.things == [1, 2]


@cases("ignored")
def test_entry_that_is_no_command_is_ignored(vector):
    machine = ClassMachine(Box())
    assert apply(machine, bytes.fromhex(vector["hex"])) == {}
    assert (machine.state.things, machine.through) == ([], 1)


def test_snapshot_vector():
    machine = ClassMachine(Items())
    machine.restore(bytes.fromhex(VECTORS["snapshot"]), 6)
    assert machine.state.items == {"a": [b"\x01", 5]}
    assert machine.results.result_at(5) == 5
    assert repr(machine.results.result_at(6).error) == "TypeError('bad arguments')"
    assert machine.snapshot().hex() == VECTORS["snapshot"]


ZONES = [None, timezone.utc, timezone(timedelta(minutes=-90)), ZoneInfo("Europe/Berlin")]
hashable = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(min_value=2**62)
    | st.floats(allow_nan=False)
    | st.text(max_size=5)
    | st.binary(max_size=5)
    | st.decimals(allow_nan=False)
    | st.datetimes(timezones=st.sampled_from(ZONES))
    | st.dates()
    | st.timedeltas()
    | st.uuids()
    | st.sampled_from([Colour.RED, Access.READ | Access.WRITE, Tag("a", 2), BigInt(1)]),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3),
    max_leaves=3,
)
values = st.recursive(
    hashable | st.sets(hashable, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.builds(Point, inner, inner)
        | st.builds(Pair, inner, inner)
        | st.builds(deque, st.lists(inner, max_size=3), st.none() | st.just(7))
        | st.builds(
            lambda kind, items: kind(items),
            st.sampled_from([dict, Map, OrderedDict, Counter]),
            st.dictionaries(hashable, inner, max_size=3),
        )
    ),
    max_leaves=6,
)


@SEEDED
@given(values)
@example(datetime.max.replace(tzinfo=timezone.utc))
@example(datetime.min.replace(tzinfo=timezone.utc))
def test_value_survives_a_command_and_a_snapshot(value):
    replayed, restored = ClassMachine(Box()), ClassMachine(Box())
    apply(replayed, replayed.encode_call(Box.put, (value,), {}))
    restored.restore(replayed.snapshot(), 1)
    assert exact(replayed.state.things) == exact(restored.state.things) == exact([value])


@SEEDED
@given(st.dictionaries(hashable, values, max_size=3))
def test_defaultdict_which_state_refuses_survives_as_an_argument(items):
    value = defaultdict(set, items)
    assert exact(codec.decode(codec.encode(value))) == exact(value)


raw = st.recursive(
    st.none() | st.integers(-5, 5) | st.sampled_from(["deque", "Counter", "2027-01-15", "1", b""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.builds(lambda c, v: msgpack.ExtType(c, msgpack.packb(v)), st.integers(0, 24), inner)
        | st.dictionaries(st.integers(0, 2) | st.just("x"), inner, max_size=2)
    ),
)


@SEEDED
@given(st.integers(0, 24), st.binary(max_size=12) | raw.map(msgpack.packb), st.booleans())
def test_no_ext_payload_makes_a_value_invalid(code, payload, as_key):
    ext = msgpack.ExtType(code, payload)
    try:
        value = codec.decode(msgpack.packb({ext: 1} if as_key else ext))
    except UnknownType:
        assert code in (5, 18, 22) or len(payload) > 4
    else:
        assert exact(codec.decode(codec.encode(value))) == exact(value)


def test_exts_nest_32_deep_and_beyond_that_stay_opaque():
    value = ()
    for _ in range(31):
        value = (value,)
    assert codec.decode(codec.encode(value)) == value
    with pytest.raises(UnsupportedValue, match="too deep"):
        codec.encode((value,))
    data = b"\x90"
    for _ in range(500):
        data = b"\x91" + msgpack.packb(msgpack.ExtType(2, data))
    assert codec.encode(codec.decode(data)) == data


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: (inner,)])
def test_cycle_is_refused(wrap):
    cycle = []
    cycle.append(wrap(cycle))
    with pytest.raises(UnsupportedValue):
        codec.encode(cycle)


def test_refusal_names_the_place_and_the_type():
    with pytest.raises(UnsupportedValue, match=r"thing\['a'\]\[1\]\.y .*: complex is not"):
        ClassMachine(Box()).encode_call(Box.put, ({"a": [0, Point(1, 2j)]},), {})
    with pytest.raises(UnsupportedValue, match="Point is not declared"):
        Codec().encode(Point(1, 2))


def test_record_from_older_or_newer_code():
    def record(name, /, **fields):
        return msgpack.packb(msgpack.ExtType(5, msgpack.packb([name, fields])))

    assert codec.decode(record("Tag", name="a")) == Tag("a", 1)
    assert codec.decode(record("Pair", left=1)) == Pair(1, None)
    newer = record("Point", x=1, y=2, z=3)
    assert codec.encode(codec.decode(newer)) == newer
    for unfit in (record("Tag"), record("Tag", name="a", z=1), record("Pair", left=1, z=1)):
        with pytest.raises(UnknownType):
            codec.decode(unfit)
