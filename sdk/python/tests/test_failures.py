"""Exactly once, on both fronts, while daemons are killed, apps restart and snapshots happen."""

import json

import counter_app
import pytest

import raftsidecar


@pytest.mark.parametrize("front", ["asyncio", "blocking"])
def test_100000_concurrent_increments_end_at_100000(cluster, spawn, front):
    homes = [*cluster.nodes, cluster.nodes[0]]
    apps = [spawn(node, counter_app.__file__, front) for node in homes]
    results = []
    with raftsidecar.sync.connect(cluster.nodes[1].socket, timeout=100) as sidecar:
        watcher = sidecar.replicate(counter_app.Counter())
        for turn in range(5):
            for app in apps:
                app.send(0)
            assert [json.loads(app.expect("done "))[0] for app in apps] == [turn * 20_000] * 4
            victim = cluster.nodes[turn % 3] if turn % 2 else cluster.leader()
            for app in apps:
                app.send(5000)
            watcher.wait_for(lambda state, start=turn * 20_000: state.count > start, timeout=100)
            victim.kill()
            victim.start()
            for app in apps:
                results += json.loads(app.expect("done "))[1]
            apps[turn % 4].kill()
            apps[turn % 4] = spawn(homes[turn % 4], counter_app.__file__, front)
        assert watcher.read(lambda state: state.count) == 100_000
    for app in apps:
        app.send(0)
    assert [json.loads(app.expect("done "))[0] for app in apps] == [100_000] * 4
    known = [result for result in results if result is not None]
    assert len(results) == 100_000 and len(set(known)) == len(known) > 50_000
    assert all(node.status()["first_index"] > 1 for node in cluster.nodes)
