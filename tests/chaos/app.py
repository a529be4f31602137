"""The Python app of the chaos run. Like app.mjs, it serves requests in JSON Lines."""

import asyncio
import json
import sys
from dataclasses import dataclass, field

import raftsidecar


@dataclass
class Registers:
    values: dict[str, int] = field(default_factory=dict)
    journal: list[list[int]] = field(default_factory=list)
    round: int = 0
    closed: list[list[int]] = field(default_factory=list)

    @raftsidecar.command
    def swap(self, register: str, value: int, padding: str) -> int:
        entry, old = raftsidecar.context(), self.values.get(register, 0)
        self.values[register] = value
        self.journal.append([value, old, entry.index, entry.time])
        return old

    @raftsidecar.command
    def close(self, round: int) -> int:
        if round > self.round:
            self.round, self.closed, self.journal, self.values = round, self.journal, [], {}
        return self.round


class App:
    def __init__(self, sidecar, registers):
        self.sidecar, self.registers, self.locks = sidecar, registers, {}

    async def swap(self, timeout, register, value, padding=0, key=None, token=None):
        fence = token and ("chaos", token)
        caller = self.registers.using(key=key, fence=fence, timeout=timeout)
        return await caller.call(Registers.swap, register, value, "." * padding)

    async def read(self, timeout, register, local=False):
        return await self.registers.read(
            lambda state: state.values.get(register, 0), local=local, timeout=timeout
        )

    async def close(self, timeout, value):
        return await self.registers.using(timeout=timeout).call(Registers.close, value)

    async def journal(self, timeout):
        return await self.registers.read(lambda state: state.closed, timeout=timeout)

    async def lock(self, timeout):
        lock = self.sidecar.lock("chaos", ttl=1, timeout=timeout)
        await lock.acquire()
        self.locks[lock.token] = lock
        return lock.token

    async def held(self, timeout, token):
        return int(self.locks[token].held)

    async def unlock(self, timeout, token):
        await self.locks.pop(token).release()
        return 0

    async def serve(self, id, op, timeout_ms, **fields):
        try:
            reply = {"value": await getattr(self, op)(timeout_ms / 1000, **fields)}
        except raftsidecar.Error as error:
            reply = {"code": error.code, "outcome": error.outcome, "message": error.message}
        except Exception as error:
            reply = {"code": "exception", "outcome": "unknown", "message": repr(error)}
        print(json.dumps({"id": id, **reply}), flush=True)


async def main():
    requests, serving = asyncio.StreamReader(), set()
    protocol = asyncio.StreamReaderProtocol(requests)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async with raftsidecar.connect(timeout=300) as sidecar:
        app = App(sidecar, await sidecar.replicate(Registers()))
        # Tasks start in the order in which they are made, so the calls keep the requests' order.
        async for line in requests:
            task = asyncio.create_task(app.serve(**json.loads(line)))
            serving.add(task)
            task.add_done_callback(serving.discard)


asyncio.run(main())
