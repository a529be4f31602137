import asyncio

import pytest
from support import Bank, eventually

import raftsidecar
from raftsidecar import connect


async def test_contenders_take_turns_through_a_leader_change(cluster):
    holders, tokens = [], []

    async def contend(node):
        async with connect(node.socket) as sidecar:
            for _ in range(5):
                async with sidecar.lock("turn", ttl=30) as lock:
                    holders.append(node)
                    tokens.append(lock.token)
                    if len(tokens) == 4:
                        leader = await asyncio.to_thread(cluster.leader)
                        leader.kill()
                        leader.start()
                    await sidecar.propose(lock.token, fence=lock.fence)
                    assert holders == [node] and lock.held
                    holders.clear()

    await asyncio.gather(*map(contend, cluster.nodes))
    assert tokens == sorted(set(tokens)) and len(tokens) == 15


async def test_waiter_that_gives_up_leaves_the_queue_and_a_stale_fence_is_refused(node):
    async with connect(node.socket) as sidecar:
        bank = await sidecar.replicate(Bank())
        async with sidecar.lock("a", ttl=600) as lock:
            assert await bank.using(fence=lock.fence).call(Bank.deposit, "x") == 1
            with pytest.raises(raftsidecar.LockHeld):
                await sidecar.lock("a", wait=False).acquire()
            with pytest.raises(raftsidecar.Timeout):
                await sidecar.lock("a", ttl=600, timeout=0.05).acquire()
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(sidecar.lock("a", ttl=600).acquire(), 0.05)
        assert not lock.held
        with pytest.raises(raftsidecar.Fenced):
            await bank.using(fence=lock.fence).call(Bank.deposit, "x")
        async with sidecar.lock("a", timeout=30) as again:
            assert again.token > lock.token


async def test_holder_renews_and_is_cancelled_before_another_gets_the_lock(cluster):
    leader = cluster.leader()
    own = next(node for node in cluster.nodes if node is not leader)
    events = []

    async def succeed():
        async with connect(leader.socket) as sidecar, sidecar.lock("a", ttl=2) as lock:
            events.append(("successor", lock.held))

    async with connect(own.socket) as sidecar:
        with pytest.raises(raftsidecar.LockLost):
            async with sidecar.lock("a", ttl=2, on_lost=lambda: events.append("told")) as lock:
                successor = asyncio.ensure_future(succeed())
                await asyncio.sleep(2.2)  # past its first time to live
                events.append(("holder", lock.held))
                own.pause()
                await asyncio.Event().wait()
        await successor
    assert events == [("holder", True), "told", ("successor", True)]


def test_blocking_holder_is_told_of_the_loss(node):
    with raftsidecar.sync.connect(node.socket) as sidecar:
        with sidecar.lock("a") as lock:
            assert sidecar.propose(1, fence=lock.fence) and not lock.wait_lost(0.01)
        with pytest.raises(raftsidecar.LockLost), sidecar.lock("a", ttl=1) as lock:
            node.kill()
            assert lock.wait_lost()
        node.start()
        eventually(lambda: sidecar.status()["locks"] == 0 and sidecar.role.role == "leader")
        with pytest.raises(raftsidecar.LockLost, match="closed"), sidecar.lock("a") as lock:
            sidecar.close()
            assert not lock.held
