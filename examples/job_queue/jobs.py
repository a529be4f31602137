"""A job queue. A worker leases a job, and it goes to another if the lease runs out."""

import argparse
import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

import raftsidecar


@dataclass
class Job:
    id: int
    task: str
    attempt: int = 0
    leased_until: int = 0


@dataclass
class Queue:
    jobs: dict[int, Job] = field(default_factory=dict)

    @raftsidecar.command
    def add(self, task: str) -> int:
        job = Job(raftsidecar.context().index, task)
        self.jobs[job.id] = job
        return job.id

    @raftsidecar.command
    def lease(self, duration_ms: int) -> Job | None:
        # The entry's time is the same on every replica. This host's clock is not.
        now = raftsidecar.context().time
        for job in self.jobs.values():
            if job.leased_until <= now:
                job.attempt += 1
                job.leased_until = now + duration_ms
                return job
        return None

    @raftsidecar.command
    def finish(self, job_id: int, attempt: int) -> bool:
        """Refuses a worker whose job has since gone to another."""
        job = self.jobs.get(job_id)
        if job is None or job.attempt != attempt:
            return False
        del self.jobs[job_id]
        return True


def has_new_job(queue: Queue) -> bool:
    return any(job.attempt == 0 for job in queue.jobs.values())


async def work(queue: raftsidecar.Replica[Queue], lease: float, seconds: float) -> None:
    while True:
        await queue.wait_for(lambda state: bool(state.jobs))
        job = await queue.call(Queue.lease, round(lease * 1000))
        if job is None:  # all are leased: wait for a new one, or for a lease to run out
            with suppress(raftsidecar.Unavailable):
                await queue.wait_for(has_new_job, timeout=lease / 2)
            continue
        print(f"started {job.task!r}, attempt {job.attempt}", flush=True)
        await asyncio.sleep(seconds)
        finished = await queue.call(Queue.finish, job.id, job.attempt)
        print(f"{'finished' if finished else 'lost'} {job.task!r}", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("add").add_argument("tasks", nargs="+")
    worker = actions.add_parser("work")
    worker.add_argument("--lease", type=float, default=5, help="seconds that a lease lasts")
    worker.add_argument("--seconds", type=float, default=1, help="seconds that a job takes")
    args = parser.parse_args()
    async with raftsidecar.connect(name="jobs") as sidecar:
        queue = await sidecar.replicate(Queue())
        if args.action == "work":
            await work(queue, args.lease, args.seconds)
        else:
            for task in args.tasks:
                print(f"added job {await queue.call(Queue.add, task)}")


if __name__ == "__main__":
    asyncio.run(main())
