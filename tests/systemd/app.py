#!/usr/bin/python3
"""The app under the example unit. It counts for ever, and any failed call ends it."""

import asyncio
import json
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

import raftsidecar


@dataclass
class Counters:
    counts: dict[str, int] = field(default_factory=dict)

    @raftsidecar.command
    def add(self, name: str) -> int:
        self.counts[name] = self.counts.get(name, 0) + 1
        return self.counts[name]


async def main():
    name = socket.gethostname()
    report = Path(os.environ["STATE_DIRECTORY"]) / "report.json"
    async with raftsidecar.connect(timeout=120) as sidecar:
        counters = await sidecar.replicate(Counters())
        counts = await counters.read(lambda state: dict(state.counts))
        first, count = counts, counts.get(name, 0)
        while True:
            results = await asyncio.gather(*(counters.call(Counters.add, name) for _ in range(20)))
            assert results == list(range(count + 1, count + 21)), "a command was lost or repeated"
            count += 20
            facts = {"pid": os.getpid(), "uid": os.getuid(), "first": first, "count": count}
            report.with_suffix(".new").write_text(json.dumps(facts))
            report.with_suffix(".new").replace(report)
            await asyncio.sleep(0.02)


asyncio.run(main())
