"""For each number on stdin, makes that many concurrent increments, then prints their results."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import raftsidecar

THREADS = 100


class Counter:
    def __init__(self):
        self.count = 0

    @raftsidecar.command
    def increment(self):
        self.count += 1
        return self.count


async def with_asyncio():
    async def increment():
        try:
            return await counter.call(Counter.increment)
        except raftsidecar.ResultUnavailable:
            return None

    async with raftsidecar.connect(timeout=100) as sidecar:
        counter = await sidecar.replicate(Counter())
        while line := await asyncio.to_thread(sys.stdin.readline):
            results = await asyncio.gather(*(increment() for _ in range(int(line))))
            count = await counter.read(lambda state: state.count)
            print("done", json.dumps([count, results]), flush=True)


def with_threads():
    def increments(count):
        results = []
        for _ in range(count):
            try:
                results.append(counter.call(Counter.increment))
            except raftsidecar.ResultUnavailable:
                results.append(None)
        return results

    with raftsidecar.sync.connect(timeout=100) as sidecar, ThreadPoolExecutor(THREADS) as pool:
        counter = sidecar.replicate(Counter())
        for line in sys.stdin:
            shares = pool.map(increments, [int(line) // THREADS] * THREADS)
            results = [result for share in shares for result in share]
            count = counter.read(lambda state: state.count)
            print("done", json.dumps([count, results]), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "asyncio":
        asyncio.run(with_asyncio())
    else:
        with_threads()
