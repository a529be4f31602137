// Run one copy on every node. One of them works, and another takes over when it dies or is cut off.
//
//   raftsidecar dev -- node examples/singleton/worker.mjs [TTL_MS]

import { setTimeout as sleep } from "node:timers/promises";
import { connect, RaftSidecarError } from "raftsidecar";

const ttlMs = Number(process.argv[2] ?? 3000);
const sidecar = await connect({ name: "singleton" });

async function work(lock) {
  console.log(`working on ${sidecar.node} with token ${lock.token}`);
  for (;;) {
    // The signal stops a holder that is running. The fence stops one that was paused past its time.
    const index = await sidecar.propose({ report: lock.token }, { fence: lock, signal: lock.signal });
    console.log(`wrote a report at index ${index}`);
    await sleep(ttlMs / 3, undefined, { signal: lock.signal });
  }
}

for (;;) {
  console.log("waiting for the lock");
  await sidecar.withLock("reporter", work, { ttlMs }).catch((error) => {
    if (!(error instanceof RaftSidecarError)) throw error;
    console.log(`stopped: ${error.message}`);
  });
}
