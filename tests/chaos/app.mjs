// The chaos run's Node app. It takes requests and gives replies as JSON Lines, as app.py does.
import { createInterface } from "node:readline";
import { connect, context } from "../../sdk/node/lib/index.js";

class Registers {
  values = {};
  journal = [];
  round = 0;
  closed = [];

  swap(register, value) {
    const { index, time } = context();
    const old = this.values[register] ?? 0;
    this.values[register] = value;
    this.journal.push([value, old, index, time]);
    return old;
  }

  close(round) {
    if (round > this.round) {
      Object.assign(this, { round, closed: this.journal, journal: [], values: {} });
    }
    return this.round;
  }
}

const sidecar = await connect({ timeoutMs: 300_000 });
const registers = await sidecar.replicate(new Registers(), { commands: ["swap", "close"] });
const locks = new Map();

const operations = {
  swap(timeoutMs, { register, value, padding = 0, key, token }) {
    const fence = token && { name: "chaos", token };
    const caller = registers.using({ key, fence, timeoutMs });
    return caller.call("swap", register, value, ".".repeat(padding));
  },
  read: (timeoutMs, { register, local }) =>
    registers.read((state) => state.values[register] ?? 0, { local, timeoutMs }),
  close: (timeoutMs, { value }) => registers.using({ timeoutMs }).call("close", value),
  journal: (timeoutMs) => registers.read((state) => state.closed, { timeoutMs }),
  async lock(timeoutMs) {
    const lock = await sidecar.lock("chaos", { ttlMs: 1000, timeoutMs });
    locks.set(lock.token, lock);
    return lock.token;
  },
  held: (_, { token }) => Number(locks.get(token).held),
  async unlock(_, { token }) {
    await locks.get(token).release();
    locks.delete(token);
    return 0;
  },
};

async function serve(request) {
  let reply;
  try {
    reply = { value: await operations[request.op](request.timeout_ms, request) };
  } catch ({ code = "exception", outcome = "unknown", message }) {
    reply = { code, outcome, message };
  }
  console.log(JSON.stringify({ id: request.id, ...reply }));
}

for await (const line of createInterface({ input: process.stdin })) void serve(JSON.parse(line));
await sidecar.close();
