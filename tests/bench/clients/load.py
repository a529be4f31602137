"""The benchmark's Python client.

load.py raftsidecar|threads|nats ADDRESS IN_FLIGHT SECONDS
load.py pysyncobj ADDRESS IN_FLIGHT SECONDS TUNING FOLDER ALL_ADDRESSES
load.py replica SOCKET
"""

import asyncio
import json
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial

import nats
import pysyncobj

import raftsidecar
import raftsidecar.sync

TEXT = "x" * 120  # 128 bytes as ["add", [TEXT]]


@dataclass
class Counter:
    size: int = 0

    @raftsidecar.command
    def add(self, text: str) -> int:
        self.size += len(text)
        return self.size


def report(latencies, began):
    rate = len(latencies) / (time.perf_counter() - began)
    latencies.sort()
    median, tail = (1e6 * latencies[int(share * len(latencies))] for share in (0.5, 0.99))
    print(json.dumps({"rate": rate, "p50_us": median, "p99_us": tail}), flush=True)


async def measure(call, in_flight, seconds):
    latencies, clock = [], time.perf_counter
    began = clock()

    async def worker():
        sent = clock()
        while sent - began < seconds:
            await call()
            now = clock()
            latencies.append(now - sent)
            sent = now

    await asyncio.gather(*(worker() for _ in range(in_flight)))
    report(latencies, began)


async def run_raftsidecar(socket, *load):
    async with raftsidecar.connect(socket) as sidecar:
        counter = await sidecar.replicate(Counter())
        await (
            measure(partial(counter.call, Counter.add, TEXT), *load)
            if load
            else asyncio.Event().wait()
        )


async def run_nats(address, *load):
    connection = await nats.connect(f"nats://{address}")
    await measure(partial(connection.jetstream().publish, "bench", bytes(128)), *load)
    await connection.close()


def run_threads(socket, in_flight, seconds):
    with raftsidecar.sync.connect(socket) as sidecar:
        counter = sidecar.replicate(Counter())
        latencies, began = [], time.perf_counter()

        def worker():
            while (sent := time.perf_counter()) - began < seconds:
                counter.call(Counter.add, TEXT)
                latencies.append(time.perf_counter() - sent)

        threads = [threading.Thread(target=worker) for _ in range(in_flight)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        report(latencies, began)


class SyncedCounter(pysyncobj.SyncObj):
    size = 0

    @pysyncobj.replicated
    def add(self, text):
        self.size += len(text)
        return self.size


def run_pysyncobj(address, in_flight, seconds, tuning, folder, addresses):
    period = 0.005 if tuning == "batched-5ms" else 0.001
    settings = pysyncobj.SyncObjConf(
        journalFile=f"{folder}/journal",
        autoTickPeriod=period,
        appendEntriesPeriod=period,
        appendEntriesUseBatch=tuning != "unbatched",
        appendEntriesBatchSizeBytes=1 << 20,
    )
    counter = SyncedCounter(
        address, [other for other in addresses.split(",") if other != address], settings
    )
    while not (counter.isReady() and counter.getStatus()["leader"] == counter.selfNode):
        time.sleep(0.1)
    latencies, began, ended = [], time.perf_counter(), threading.Semaphore(0)

    def submit():
        counter.add(TEXT, callback=partial(done, time.perf_counter()))

    def done(sent, _result, error):
        now = time.perf_counter()
        if error == pysyncobj.FAIL_REASON.SUCCESS:
            latencies.append(now - sent)
        if now - began < seconds:
            submit()
        else:
            ended.release()

    for _ in range(in_flight):
        submit()
    for _ in range(in_flight):
        ended.acquire()
    report(latencies, began)


def main(system, address, *rest):
    load = (int(rest[0]), float(rest[1])) if rest else ()
    if system == "threads":
        run_threads(address, *load)
    elif system == "pysyncobj":
        run_pysyncobj(address, *load, *rest[2:])
    else:
        asyncio.run((run_nats if system == "nats" else run_raftsidecar)(address, *load))


if __name__ == "__main__":
    main(*sys.argv[1:])
