// The class API on three local daemons, with a replica in its own process beside each.
// The caller is beside the leader, and each command is 128 bytes.

import { fork } from "node:child_process";
import { once } from "node:events";
import { connect } from "raftsidecar";
import { startCluster } from "raftsidecar/testing";

const SECONDS = 3;
const KEYS = Array.from({ length: 1000 }, (_, i) => `key-${100_000 + i}`);
const VALUE = "v".repeat(109);

class Store {
  values = new Map();

  put(key, value) {
    this.values.set(key, value);
  }
}

async function replicate(socket) {
  return (await connect({ socket })).replicate(new Store(), { commands: ["put"] });
}

function cpuMicroseconds() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

async function callFor(seconds, inFlight, store) {
  let calls = 0;
  let running = true;
  setTimeout(() => (running = false), seconds * 1000);
  const start = performance.now();
  const loop = async () => {
    while (running) await store.call("put", KEYS[calls++ % KEYS.length], VALUE);
  };
  await Promise.all(Array.from({ length: inFlight }, loop));
  return { calls, elapsedMs: performance.now() - start };
}

if (process.send) {
  const store = await replicate(process.argv[2]);
  process.on("disconnect", () => process.exit());
  process.on("message", (minIndex) =>
    store.read(() => process.send(cpuMicroseconds()), { minIndex }),
  );
} else {
  const cluster = await startCluster();
  const leader = await cluster.leader();
  const store = await replicate(leader.socket);
  const others = cluster.nodes
    .filter((node) => node !== leader)
    .map((node) => fork(new URL(import.meta.url), [node.socket]));
  const cpuOf = async (other) => {
    other.send(store.index);
    return (await once(other, "message"))[0];
  };
  const cpu = async () => [cpuMicroseconds(), ...(await Promise.all(others.map(cpuOf)))];
  for (const inFlight of [1024, 1]) {
    await callFor(1, inFlight, store);
    const before = await cpu();
    const { calls, elapsedMs } = await callFor(SECONDS, inFlight, store);
    const [caller, replica] = (await cpu()).map((used, i) =>
      ((used - before[i]) / calls).toFixed(2),
    );
    const rate = Math.round((calls / elapsedMs) * 1000);
    const latency = Math.round((elapsedMs * 1000 * inFlight) / calls);
    console.log(
      `${inFlight} in flight: ${rate} calls/s, mean ${latency} µs; CPU each: caller ${caller} µs, replica ${replica} µs`,
    );
  }
  await cluster.close();
  process.exit();
}
