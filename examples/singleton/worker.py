"""Run one copy on every node. One works, and another takes over when it dies or is cut off."""

import asyncio
import sys

import raftsidecar

TTL_SECONDS = int(sys.argv[1]) / 1000 if sys.argv[1:] else 3


async def work(sidecar: raftsidecar.Sidecar, lock: raftsidecar.Lock) -> None:
    print(f"working on {sidecar.node} with token {lock.token}", flush=True)
    while True:
        # A loss cancels a holder that is running. The fence stops one that was paused too long.
        index = await sidecar.propose({"report": lock.token}, fence=lock.fence)
        print(f"wrote a report at index {index}", flush=True)
        await asyncio.sleep(TTL_SECONDS / 3)


async def main() -> None:
    async with raftsidecar.connect(name="singleton") as sidecar:
        while True:
            print("waiting for the lock", flush=True)
            try:
                async with sidecar.lock("reporter", ttl=TTL_SECONDS) as lock:
                    await work(sidecar, lock)
            except (raftsidecar.LockLost, raftsidecar.Fenced, raftsidecar.Unavailable) as error:
                print(f"stopped: {error}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
