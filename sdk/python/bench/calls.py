"""Calls through the class API on a local cluster, with a replica process beside each node.

python bench/calls.py [SECONDS]
"""

import asyncio
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import raftsidecar
from raftsidecar.testing import Cluster

PAYLOAD = "x" * 120  # makes a command of 128 bytes


class Tally:
    def __init__(self) -> None:
        self.count = 0

    @raftsidecar.command
    def add(self, payload: str) -> int:
        self.count += 1
        return self.count


class Meter:
    def __init__(self, label: str, seconds: float) -> None:
        self.label = label
        self.calls = 0
        self.started, self.cpu = time.monotonic(), time.process_time()
        self.until = self.started + seconds

    def report(self) -> None:
        rate = self.calls / (time.monotonic() - self.started)
        cpu_us = (time.process_time() - self.cpu) / self.calls * 1e6
        print(f"{self.label:24} {rate:9,.0f} calls/s {cpu_us:7.1f} µs of the caller's CPU a call")


async def with_asyncio(socket: str, in_flight: int, seconds: float) -> None:
    async def keep_calling() -> None:
        while time.monotonic() < meter.until:
            for _ in range(10):
                await tally.call(Tally.add, PAYLOAD)
            meter.calls += 10

    async with raftsidecar.connect(socket) as sidecar:
        tally = await sidecar.replicate(Tally())
        meter = Meter(f"asyncio, {in_flight} in flight", seconds)
        await asyncio.gather(*(keep_calling() for _ in range(in_flight)))
        meter.report()


def with_threads(socket: str, count: int, seconds: float) -> None:
    def keep_calling() -> None:
        while time.monotonic() < meter.until:
            tally.call(Tally.add, PAYLOAD)
            meter.calls += 1

    with raftsidecar.sync.connect(socket) as sidecar:
        tally = sidecar.replicate(Tally())
        meter = Meter(f"blocking, {count} in flight", seconds)
        threads = [threading.Thread(target=keep_calling) for _ in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        meter.report()


def follow() -> None:
    with raftsidecar.sync.connect() as sidecar:
        sidecar.replicate(Tally())
        print(flush=True)
        sys.stdin.read()


def main(seconds: float) -> None:
    with Cluster(3) as cluster, ExitStack() as followers:
        leader = cluster.leader()
        for node in cluster.nodes:
            if node is not leader:
                command, pipe = [sys.executable, __file__, "follow"], subprocess.PIPE
                follower = subprocess.Popen(command, env=node.env, stdin=pipe, stdout=pipe)
                followers.enter_context(follower)
                assert follower.stdout and follower.stdout.readline()
        asyncio.run(with_asyncio(leader.socket, 1, seconds))
        with_threads(leader.socket, 1, seconds)
        with_threads(leader.socket, 64, seconds)
        asyncio.run(with_asyncio(leader.socket, 1024, seconds))


if __name__ == "__main__":
    if sys.argv[1:] == ["follow"]:
        follow()
    else:
        main(float(sys.argv[1]) if sys.argv[1:] else 5)
