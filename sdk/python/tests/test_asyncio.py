"""The asyncio front, on real daemons."""

import asyncio
import logging
import os
import shutil
from contextlib import aclosing
from datetime import datetime, timezone
from pathlib import Path

import pytest
from support import Bank, Overdrawn, balance, compact_in_thread, eventually

import raftsidecar
from raftsidecar import connect


async def test_calls_results_and_errors(node):
    async with connect(node.socket) as sidecar:
        bank = await sidecar.replicate(Bank())
        results = await asyncio.gather(*(bank.call(Bank.deposit, "x") for _ in range(3000)))
        assert results == list(range(1, 3001))
        with pytest.raises(Overdrawn, match="1 short"):
            await bank.call(Bank.withdraw, "x", amount=3001)
        index, time, key, event_time = await bank.using(key="k", event_time=5).call(Bank.where)
        assert (index, key, event_time) == (bank.index, "k", 5)
        assert [entry.time async for entry in sidecar.entries(index - 1, follow=False)] == [time]
        (await bank.read(lambda state: state.balances)).clear()
        assert await bank.read(balance, local=True) == 3000
        assert await sidecar.wait(index, applied=True) >= index
    with pytest.raises(raftsidecar.Closed):
        await bank.call(Bank.deposit, "x")


async def test_bad_command_fails_alone_among_concurrent_calls(node):
    deep = []
    for _ in range(70):
        deep = [deep]
    async with connect(node.socket) as sidecar:
        bank = await sidecar.replicate(Bank())
        notes = [1, deep, 2, bytes(5 << 20), object(), 3]
        calls = (bank.call(Bank.note, note) for note in notes)
        results = await asyncio.gather(*calls, return_exceptions=True)
        codes = [getattr(result, "code", result) for result in results]
        assert codes == [[1], "too_large", [1, 2], "too_large", "unsupported_value", [1, 2, 3]]


async def test_stop_iteration_from_a_command_or_a_condition_is_an_error(node):
    class Empty:
        @raftsidecar.command
        def first(self):
            self.tried = True
            return next(iter([]))

    async with connect(node.socket) as sidecar:
        empty = await sidecar.replicate(Empty())
        waiting = asyncio.ensure_future(empty.wait_for(lambda s: vars(s) and next(iter([]))))
        for failing in (empty.call(Empty.first), waiting):
            with pytest.raises(RuntimeError, match="StopIteration"):
                await failing


async def test_key_gives_the_first_result_on_any_node_and_after_a_restore(cluster):
    first, second, _ = cluster.nodes
    async with connect(first.socket) as one, connect(second.socket) as two:
        bank = await one.replicate(Bank())
        assert await bank.using(key="a").call(Bank.deposit, "x", 5) == 5
        with pytest.raises(Overdrawn):
            await bank.using(key="b").call(Bank.withdraw, "x", 6)
        await bank.call(Bank.deposit, "x", 100)
        await compact_in_thread(second)
        other = await two.replicate(Bank())
        assert await other.using(key="a").call(Bank.deposit, "x", 5) == 5
        with pytest.raises(Overdrawn, match="1 short"):
            await other.using(key="b").call(Bank.withdraw, "x", 6)
        with pytest.raises(raftsidecar.KeyMismatch):
            await other.using(key="a").call(Bank.deposit, "x", 6)
        assert await other.read(balance, min_index=bank.index) == 105


async def test_without_a_majority_calls_time_out_and_the_client_stays_usable(cluster):
    leader = cluster.leader()
    survivor = next(node for node in cluster.nodes if node is not leader)
    async with connect(survivor.socket) as sidecar:
        bank = await sidecar.replicate(Bank())
        await bank.call(Bank.deposit, "x")
        for node in cluster.nodes:
            if node is not survivor:
                node.kill()
        async with aclosing(sidecar.roles()) as roles:
            while (await anext(roles)).leader is not None:
                pass
        with pytest.raises(raftsidecar.NoLeader) as refused:
            await bank.using(timeout=0.2).call(Bank.deposit, "x", 10)
        assert refused.value.outcome == "not_applied"
        with pytest.raises(raftsidecar.NoLeader):
            await bank.read(balance, timeout=0.2)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(bank.call(Bank.deposit, "y"), 0.1)
        assert await bank.read(balance, local=True) == 1
        assert len([entry async for entry in sidecar.entries(follow=False, local=True)]) == 1
        leader.start()
        assert await bank.call(Bank.deposit, "x") == 2


async def test_waits_for_a_daemon_that_starts_later_and_names_a_missing_one(node):
    node.stop()
    with pytest.raises(raftsidecar.Unreachable, match=f"{node.socket}: there is no such socket"):
        await connect(node.socket, timeout=0.1)
    asyncio.get_running_loop().call_later(0.05, node.start)
    async with await connect(node.socket) as sidecar:
        assert await sidecar.propose(1) > 0
        node.pause()
        with pytest.raises(raftsidecar.Unreachable, match="does not answer"):
            await connect(node.socket, timeout=0.1)
        with pytest.raises(raftsidecar.Timeout) as late:
            await sidecar.propose(2, timeout=0.05)
        assert late.value.outcome == "unknown"
        node.resume()
        assert await sidecar.propose(3) > 0


async def test_forked_child_cannot_use_or_disturb_its_parents_client(node):
    async with connect(node.socket) as sidecar:
        if not (child := os.fork()):
            try:
                sidecar.propose(1).send(None)
            except raftsidecar.Closed as error:
                os._exit("parent process" not in str(error))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        await sidecar.propose(2)
        assert [entry.command async for entry in sidecar.entries(follow=False)] == [2]


async def test_socket_of_another_program_is_named(node):
    def greet(reader, writer):
        writer.write(b"HTTP/1.1 400 Bad Request\r\n")
        writers.append(writer)

    path, writers = node.socket + "2", []
    async with await asyncio.start_unix_server(greet, path):
        with pytest.raises(raftsidecar.ProtocolError, match=path):
            await connect(path)
        writers[0].close()


async def test_replica_that_stops_says_why_everywhere(node, caplog):
    heard = []
    async with connect(node.socket, on_error=heard.append) as sidecar:
        bank = await sidecar.replicate(Bank())
        index = await sidecar.propose(["close_account", ["x"]])
        for use in (bank.wait_closed(), bank.call(Bank.deposit, "x"), bank.read(balance)):
            with pytest.raises(raftsidecar.UnknownCommand, match=rf"skip=\[{index}\]"):
                await use
        assert [error.index for error in heard] == [index]
        assert [record.levelno for record in caplog.records] == [logging.ERROR]
        bank = await sidecar.replicate(Bank(), skip=[index])
        assert await bank.call(Bank.deposit, "x") == 1
        with pytest.raises(raftsidecar.WrongApp):
            await sidecar.replicate(Bank(), name="Other")


async def test_unfit_state_is_reported_and_the_snapshot_declined(node):
    class Aliased:
        @raftsidecar.command
        def share(self, padding):
            self.a = self.b = []

    heard = []
    async with connect(node.socket, on_error=heard.append) as sidecar:
        replica = await sidecar.replicate(Aliased())
        await replica.call(Aliased.share, "")
        assert "Aliased.a and Aliased.b" in str(heard.pop())
        while not heard:
            await replica.call(Aliased.share, "x" * 40_000)
        assert (await sidecar.status())["snapshot_index"] == 0


async def test_state_is_never_mixed_with_another_clusters_log(node):
    async with connect(node.socket) as sidecar:
        bank = await sidecar.replicate(Bank())
        await bank.call(Bank.deposit, "x")
        node.kill()
        shutil.rmtree(Path(node.socket).with_name("data"))
        node.start()
        with pytest.raises(raftsidecar.WrongCluster):
            await bank.wait_closed()


async def test_snapshot_of_several_chunks(node):
    blobs = [bytes([number]) * (900 << 10) for number in range(4)]
    async with connect(node.socket) as sidecar:
        bank = await sidecar.replicate(Bank())
        await sidecar.propose_many([["note", [blob]] for blob in blobs])
        await compact_in_thread(node)
        fresh = await sidecar.replicate(Bank())
        assert await fresh.read(lambda state: state) == await bank.read(lambda state: state)
        assert await fresh.read(lambda state: state.notes == blobs)
        with pytest.raises(raftsidecar.Compacted):
            await anext(sidecar.entries())


async def test_entries_resume_through_a_restart_beyond_the_window(node):
    async with connect(node.socket) as sidecar:
        for start in range(0, 600, 100):
            await sidecar.propose_many([[n, bytes(10_000)] for n in range(start, start + 100)])
        seen = []
        async for entry in sidecar.entries(follow=False):
            seen.append(entry.command[0])
            if len(seen) == 150:
                node.kill()
                node.start()
        assert seen == list(range(600))


async def test_replay_by_time(node):
    def at(hour):
        return datetime(2027, 1, 15, hour, tzinfo=timezone.utc)

    async with connect(node.socket) as sidecar:
        await asyncio.gather(*(sidecar.propose(hour, event_time=at(hour)) for hour in (1, 2, 4)))
        await sidecar.propose_many(["now", 3, 2.5], event_times=[None, at(3), at(2)])
        entries = sidecar.entries(since=at(2), until=at(4), follow=False)
        assert [entry.command async for entry in entries] == [2, 3, 2.5]
        with pytest.raises(raftsidecar.BadRequest, match="no time zone"):
            await sidecar.propose(1, event_time=datetime(2027, 1, 15))


async def test_abandoned_iterator_ends_its_connection(node):
    async with connect(node.socket) as sidecar:
        await sidecar.propose(1)
        async for _ in sidecar.entries():
            assert (await sidecar.status())["subscribers"]
            break
        await asyncio.to_thread(eventually, lambda: not node.status()["subscribers"])


class Memory:
    """A state machine with async methods."""

    def __init__(self):
        self.values, self.stored, self.restores = [], None, 0
        self.proceed, self.applying = asyncio.Event(), asyncio.Event()
        self.proceed.set()

    async def position(self):
        return self.stored

    async def apply(self, entries, position):
        self.applying.set()
        await self.proceed.wait()
        self.values += [1 // entry.command for entry in entries if len(entry.data) < 9]
        self.stored = position

    async def snapshot(self):
        for value in self.values:
            yield bytes([value])

    async def restore(self, snapshot, position):
        self.values, self.stored = list(snapshot.read()), position
        self.restores += 1


async def test_coroutine_that_a_plain_method_returns_is_awaited(node):
    class Wrapped(Memory):
        def apply(self, entries, position):
            return super().apply(entries, position)

    machine = Wrapped()
    async with connect(node.socket) as sidecar:
        attachment = await sidecar.attach(machine)
        await sidecar.propose(1)
        await attachment.catch_up()
        assert machine.values == [1]


async def test_state_machine_that_lets_a_cancellation_out_stops_with_an_error(node):
    class Cancelling(Memory):
        async def apply(self, entries, position):
            if entries:
                raise asyncio.CancelledError

    async with connect(node.socket) as sidecar:
        attachment = await sidecar.attach(Cancelling())
        await sidecar.propose(1)
        with pytest.raises(raftsidecar.ReplicaFailed, match="CancelledError"):
            await attachment.wait_closed()


async def test_state_machine_resumes_restores_and_stops_on_an_exception(node):
    first, second = Memory(), Memory()
    async with connect(node.socket) as sidecar:
        attachment = await sidecar.attach(first)
        first.proceed.clear()
        first.applying.clear()
        await sidecar.propose_many([1, 2])
        await first.applying.wait()
        node.kill()  # while a step is under way, which the daemon will then send again
        node.start()
        await sidecar.propose(1)
        await asyncio.to_thread(eventually, lambda: node.status()["subscribers"])
        first.proceed.set()
        await compact_in_thread(node)
        await attachment.catch_up()
        await (await sidecar.attach(second)).close()
        assert (first.values, second.values, second.restores) == ([1, 0, 1], [1, 0, 1], 1)
        await sidecar.propose(0)
        with pytest.raises(raftsidecar.ReplicaFailed, match="ZeroDivisionError"):
            await attachment.wait_closed()
        second.stored = second.stored._replace(cluster="0" * 16)
        with pytest.raises(raftsidecar.WrongCluster):
            await sidecar.attach(second)
