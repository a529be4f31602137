"""The blocking front: threads, and fork."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from support import Bank, Overdrawn, balance, eventually, run

import raftsidecar
from raftsidecar.sync import connect


def test_threads_share_a_replica(node):
    threads = threading.active_count()
    with connect(node.socket) as sidecar, ThreadPoolExecutor(16) as pool:
        bank = sidecar.replicate(Bank())
        reached = pool.submit(bank.wait_for, lambda state: balance(state) == 500 and "there")
        results = pool.map(lambda _: bank.call(Bank.deposit, "x"), range(500))
        assert sorted(results) == list(range(1, 501))
        assert reached.result() == "there"
        with pytest.raises(Overdrawn):
            bank.call(Bank.withdraw, "x", 501)
        with pytest.raises(raftsidecar.Timeout):
            bank.wait_for(lambda state: False, timeout=0.01)
        with pytest.raises(RuntimeError, match="would hang"):
            bank.read(lambda state: bank.call(Bank.deposit, "x"))
    assert threading.active_count() == threads


def test_close_wakes_every_waiting_thread(node):
    with connect(node.socket) as sidecar, ThreadPoolExecutor(8) as pool:
        bank = sidecar.replicate(Bank())
        changes = sidecar.roles()
        assert next(changes)[:2] == ("leader", "n1")
        roles = pool.submit(list, changes)
        waiting = [pool.submit(list, sidecar.entries()), pool.submit(bank.wait_for, balance)]
        eventually(lambda: len(sidecar.status()["subscribers"]) == 2)
        node.pause()
        waiting += [pool.submit(bank.call, Bank.deposit, "x"), pool.submit(sidecar.propose, 1)]
        sidecar.close()
        assert {type(each.exception()) for each in waiting} == {raftsidecar.Closed}
        assert roles.result() == []


def test_entries(node):
    with connect(node.socket) as sidecar:
        first = sidecar.propose_many([(1, 2), {3}], key="k")
        assert sidecar.propose_many([(1, 2), {3}], key="k") == first
        sidecar.propose(Decimal("4.0"), event_time=9)
        entries = [(e.command, e.key, e.event_time) for e in sidecar.entries(follow=False)]
        assert entries == [((1, 2), "k", None), ({3}, "k", None), (Decimal("4.0"), None, 9)]
        assert next(sidecar.entries(first)).index == first + 1
        eventually(lambda: not sidecar.status()["subscribers"])
        with pytest.raises(raftsidecar.WrongCluster):
            next(sidecar.entries(first, cluster="0" * 16))


def test_dictionary(node):
    with connect(node.socket) as sidecar, ThreadPoolExecutor(8) as pool:
        shared, other = sidecar.dictionary(), sidecar.dictionary()
        change = pool.submit(other.wait_for_change, "a", 0)
        version = shared.using(key="once").set("a", {1: Decimal("1.0")})
        assert change.result() == other.item("a") == ({1: Decimal("1.0")}, version)
        assert shared.using(key="once").set("a", {1: Decimal("1.0")}) == version
        assert not shared.compare_and_delete("a", version + 1)
        assert shared.compare_and_delete("a", version) and not shared.delete("a")
        assert other.wait_for_change("a", version) == (None, 0)
        assert other.get("a", "absent") == "absent"

        def increment(_):
            while True:
                value, version = shared.item("n")
                if shared.compare_and_set("n", version, (value or 0) + 1):
                    return

        list(pool.map(increment, range(24)))
        shared.set("__proto__", None)
        assert other.items() == {"__proto__": None, "n": 24}
        assert other.items("n", local=True) == {"n": 24}


def test_children_forked_under_load_go_on_from_a_whole_state(node):
    done = run(node, Path(__file__).with_name("fork_app.py"))
    assert (done.stdout, done.stderr) == ("all agree\n", "")
