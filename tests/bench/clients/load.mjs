// The benchmark's Node client. Usage: load.mjs raftsidecar|nats ADDRESS IN_FLIGHT SECONDS, or replica SOCKET.
const [system, address, inFlight, seconds] = process.argv.slice(2);

class Counter {
  bytes = 0;

  add(text) {
    this.bytes += text.length;
    return this.bytes;
  }
}

async function openRaftsidecar() {
  const { connect } = await import("raftsidecar");
  const sidecar = await connect({ socket: address });
  const counter = await sidecar.replicate(new Counter(), { commands: ["add"] });
  const text = "x".repeat(120); // 128 bytes as ["add", [text]]
  return () => counter.call("add", text);
}

async function openNats() {
  const { connect } = await import("@nats-io/transport-node");
  const { jetstream } = await import("@nats-io/jetstream");
  const stream = jetstream(await connect({ servers: address }));
  const payload = new Uint8Array(128);
  return () => stream.publish("bench", payload);
}

async function measure(call, milliseconds) {
  const latencies = [];
  const began = performance.now();
  async function worker() {
    for (let sent = performance.now(); sent - began < milliseconds; ) {
      await call();
      const now = performance.now();
      latencies.push(now - sent);
      sent = now;
    }
  }
  await Promise.all(Array.from({ length: Number(inFlight) }, worker));
  const rate = (1000 * latencies.length) / (performance.now() - began);
  const sorted = Float64Array.from(latencies).sort();
  const at = (share) => 1000 * sorted[Math.floor(share * sorted.length)];
  return { rate, p50_us: at(0.5), p99_us: at(0.99) };
}

const call = await (system === "nats" ? openNats() : openRaftsidecar());
if (system !== "replica") {
  await measure(call, 500); // lets the JIT settle
  console.log(JSON.stringify(await measure(call, 1000 * Number(seconds))));
  process.exit(0);
}
