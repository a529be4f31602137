"""The protocol core, with a fake clock and a scripted daemon."""

import json
import random
from concurrent.futures import Future

import msgpack
import pytest
from support import ROOT

import raftsidecar
from raftsidecar._calls import Options
from raftsidecar._core import Core
from raftsidecar._entries import wrap
from raftsidecar._frames import Framer


def _bin(value):
    return bytes.fromhex(value["$bin"]) if "$bin" in value else value


VECTORS = json.loads((ROOT / "tests/vectors/protocol.json").read_text(), object_hook=_bin)
HELLO = VECTORS["replies"][0]["message"]


def vectors(*sections):
    found = [vector for section in sections for vector in VECTORS[section]]
    return pytest.mark.parametrize("vector", found, ids=lambda vector: vector["name"])


class Recorder:
    def __init__(self):
        self.seen = []

    def _resume(self):
        return {"after": 0}

    def _on_entries(self, entries, through, size):
        self.seen.append((wrap(entries, None), through))

    def _on_drained(self): ...

    def __getattr__(self, name):
        return lambda *args: self.seen.append((name, *args))


class Rig:
    def __init__(self, **options):
        self.now = 0.0
        self.core = Core(lambda: self.now, lambda: None, **options)
        self.connect()

    def connect(self):
        self.core.disconnected("it is down")
        self.core.connected()
        (self.hello,) = self.sent()
        self.reply(self.hello, **{key: value for key, value in HELLO.items() if key != "id"})

    def sent(self, after=0.0):
        self.now += after
        return [message for message, _ in Framer().feed(self.core.outgoing())]

    def proposals(self, after=0.0, session=7):
        messages = self.sent(after)
        if messages and messages[0]["op"] == "session":
            self.reply(messages[0], session=session, cluster=HELLO["cluster"])
            return self.sent()
        return messages

    def push(self, **message):
        self.core.receive(Framer().encode(message))

    def reply(self, request, **fields):
        self.push(id=request["id"], **fields)

    def refuse(self, request, code, not_applied=True):
        self.reply(request, error={"code": code, "message": code, "not_applied": not_applied})

    def call(self, value, timeout=10, **options):
        future = Future()
        self.core.proposer.submit(msgpack.packb(value), future, Options(timeout, **options))
        return future


def failure(future):
    error = future.exception(0)
    return error.code, error.outcome


def values(request):
    return [msgpack.unpackb(command) for command in request["commands"]]


@vectors("requests", "replies", "events")
def test_frame_vector(vector):
    frame, framer = bytes.fromhex(vector["hex"]), Framer()
    by_byte = [message for byte in frame for message, _ in framer.feed(bytes([byte]))]
    assert by_byte == [vector["message"]]
    assert framer.feed(framer.encode(vector["message"]))[0][0] == vector["message"]


@vectors("events")
def test_event_vector(vector):
    def effect(frame):
        rig = Rig(subscriber=Recorder())
        try:
            rig.core.receive(frame)
        except raftsidecar.Error as error:
            return str(error)
        return rig.core._subscriber.seen or rig.core.role

    seen = effect(bytes.fromhex(vector["hex"]))
    assert seen == effect(Framer().encode(vector.get("means", vector["message"])))
    assert (seen is None) == bool(vector.get("ignored"))


@vectors("unreadable_from_daemon")
def test_unreadable_vector(vector):
    with pytest.raises(raftsidecar.ProtocolError):
        Rig().core.receive(bytes.fromhex(vector["hex"]))


def test_calls_of_one_tick_share_a_request_unless_they_have_a_key():
    rig = Rig()
    calls = [rig.call(1), rig.call(2), rig.call(3, key="a"), rig.call(4, key="a"), rig.call(5)]
    requests = rig.proposals()
    assert [(each["seq"], values(each)) for each in requests] == [
        (1, [1, 2]),
        (3, [3]),
        (4, [4]),
        (5, [5]),
    ]
    rig.reply(requests[0], index=40)
    assert [call.result(0) for call in calls[:2]] == [40, 41]


def test_reconnection_resends_with_the_same_numbers_and_the_cluster():
    rig = Rig()
    first = rig.call(1)
    rig.reply(rig.proposals()[0], index=5)
    second = rig.call(2)
    rig.proposals()
    rig.connect()
    (again,) = rig.proposals()
    assert (rig.hello["cluster"], again["seq"], again["settled"]) == (HELLO["cluster"], 2, 1)
    rig.reply(again, index=6)
    assert (first.result(0), second.result(0)) == (5, 6)


@pytest.mark.parametrize(
    ("lose_a_copy", "expected"),
    [(False, ("no_leader", "not_applied")), (True, ("timeout", "unknown"))],
)
def test_not_applied_only_if_every_copy_was_refused(lose_a_copy, expected):
    rig = Rig()
    call = rig.call(1)
    (request,) = rig.proposals()
    if lose_a_copy:
        rig.connect()
        (request,) = rig.proposals()
    assert rig.sent(after=10.1) == []
    rig.refuse(request, "no_leader")
    assert failure(call) == expected


def test_committed_refusal_settles_an_earlier_doubt():
    rig = Rig()
    call = rig.call(1, fence=("lock", 3))
    rig.proposals()
    rig.connect()
    rig.refuse(rig.proposals()[0], "fenced")
    assert failure(call) == ("fenced", "not_applied")


def test_request_behind_one_given_up_is_resent_with_the_new_settled():
    rig = Rig()
    short, long = rig.call(1, timeout=1), rig.call(2)
    rig.proposals()
    (again,) = rig.proposals(after=2)
    assert failure(short) == ("timeout", "unknown")
    assert (again["seq"], again["settled"], long.done()) == (2, 1, False)


def test_cancelled_call_is_not_sent():
    rig = Rig()
    rig.call(1).cancel()
    rig.call(2)
    assert [(each["seq"], values(each)) for each in rig.proposals()] == [(1, [2])]


def test_expired_session_moves_only_certain_requests_to_a_new_one():
    rig = Rig()
    doubtful = rig.call(1)
    rig.proposals()
    rig.connect()
    certain = rig.call(2)
    for request in rig.proposals():
        rig.refuse(request, "session_expired")
    (again,) = rig.proposals(session=8)
    assert failure(doubtful) == ("session_expired", "unknown")
    assert (again["session"], again["seq"], values(again), certain.done()) == (8, 1, [2], False)


def test_idle_session_is_replaced_before_it_expires():
    rig = Rig()
    rig.call(1)
    rig.reply(rig.proposals()[0], index=5)
    rig.now += 400
    rig.call(2)
    assert [(each["session"], each["seq"]) for each in rig.proposals(session=8)] == [(8, 1)]


def test_bytes_in_flight_are_bounded_and_the_rest_waits():
    rig = Rig()
    calls = [rig.call(bytes(1 << 20)) for _ in range(40)]
    requests = rig.proposals()
    assert len(requests) == 16
    rig.reply(requests[0], index=1)
    assert len(rig.proposals()) == 1
    rig.sent(after=11)
    assert [failure(calls[at])[1] for at in (1, 16, 17)] == ["unknown", "unknown", "not_applied"]


def test_committed_call_that_a_restore_passed_over_gets_the_kept_result():
    rig = Rig(wants_results=True)
    call = rig.call(1)
    rig.reply(rig.proposals()[0], index=5)
    rig.core.proposer.reached(4, str)
    assert not call.done()
    rig.core.proposer.reached(9, str)
    assert call.result(0) == "5"


def test_reads_share_a_request_only_until_it_is_sent():
    rig = Rig()
    reads = [Future(), Future(), Future()]
    for read in reads[:2]:
        rig.core.request({"op": "read"}, read, 5)
    (request,) = rig.sent()
    rig.core.request({"op": "read"}, reads[2], 5)
    rig.reply(request, index=3)
    assert [read.done() for read in reads] == [True, True, False]


def test_applied_is_sent_lazily_unless_the_window_is_filling():
    rig = Rig(subscriber=Recorder())
    rig.reply(rig.sent()[0], cluster=HELLO["cluster"], commit=0)
    rig.core.applied(3, 100)
    rig.core.applied(4, 100)
    assert (rig.sent(), rig.sent(after=0.02)) == ([], [{"op": "applied", "index": 4}])
    rig.core.applied(5, 1 << 19)
    assert rig.sent() == [{"op": "applied", "index": 5}]


class Daemon:
    """The protocol's rules for sessions, with faults."""

    def __init__(self, rig, chance):
        self.rig, self.chance = rig, chance
        self.log, self.next_seq, self.answers = [], {}, {}

    def serve(self, request, faults):
        rig, session = self.rig, request.get("session")
        fault = self.chance.random() if faults else 1
        if request["op"] == "session":
            self.next_seq[request["id"]] = 1
            return rig.reply(request, session=request["id"], cluster=HELLO["cluster"])
        if fault < 0.01:
            self.next_seq.pop(session, None)
        if session not in self.next_seq:
            return rig.refuse(request, "session_expired")
        if fault < 0.15:
            return rig.refuse(request, self.chance.choice(["busy", "no_leader"]))
        if any(value % 17 == 0 for value in values(request)):
            return rig.refuse(request, "too_large")
        slot = (session, request["seq"])
        if slot not in self.answers:
            if request["seq"] != max(self.next_seq[session], request["settled"] + 1):
                return rig.refuse(request, "bad_seq", not_applied=False)
            self.answers[slot] = len(self.log)
            self.log += values(request)
            self.next_seq[session] = request["seq"] + len(request["commands"])
        if fault < 0.25:
            return rig.refuse(request, "timeout", not_applied=False)
        return None if fault < 0.3 else rig.reply(request, index=self.answers[slot])


@pytest.mark.parametrize("seed", range(60))
def test_commands_apply_once_in_order_and_outcomes_are_true(seed):
    chance, rig, calls = random.Random(seed), Rig(), {}
    daemon = Daemon(rig, chance)
    for step in range(500):
        faults = step < 200
        for _ in range(chance.choice([0, 0, 1, 5]) if faults else 0):
            value = len(calls) + 1
            calls[value] = rig.call(value, timeout=chance.choice([0.1, 3, 3, 3]))
        for request in rig.sent(after=0.03):
            if faults and chance.random() < 0.03:
                rig.connect()
                break
            daemon.serve(request, faults)
        assert rig.core.next_wake() > rig.now or rig.core.proposer.resend_at == 0
    last = rig.call(1_000_003)
    for _ in range(4):
        for request in rig.sent(after=0.06):
            daemon.serve(request, False)
    assert daemon.log[last.result(0)] == 1_000_003
    assert daemon.log == sorted(set(daemon.log))
    for value, call in calls.items():
        if call.exception(0) is None:
            assert daemon.log[call.result()] == value
        else:
            assert call.exception().outcome == "unknown" or value not in daemon.log
            assert call.exception().code != "too_large" or value % 17 == 0
