// A replica that makes as many concurrent increments as each line of its input says, and prints the count at each step.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { connect } from "raftsidecar";

class Counter {
  count = 0;
  /** The next number that is due from each caller, which shows a gap, a repeat or a change of order. */
  due = new Map();
  disorders = 0;

  increment(caller, number) {
    if (number !== (this.due.get(caller) ?? 0)) this.disorders++;
    this.due.set(caller, number + 1);
    return ++this.count;
  }
}

const sidecar = await connect({ timeoutMs: 200_000 });
sidecar.on("warning", (warning) => assert.equal(warning.code, "unreachable"));
const counter = await sidecar.replicate(new Counter(), { commands: ["increment"] });
const calls = [];

function allowRestore(error) {
  assert.deepEqual([error.code, error.outcome], ["result_unavailable", "applied"]);
}

for await (const line of createInterface(process.stdin)) {
  const [step, increments] = line.split(" ");
  for (let left = Number(increments); left > 0; left--) {
    calls.push(counter.call("increment", process.pid, calls.length).catch(allowRestore));
  }
  console.log(`${step} sent`);
  Promise.all(calls).then(async (results) => {
    const known = results.filter(Boolean);
    assert.ok(known.every((count, i) => i === 0 || count > known[i - 1]));
    console.log(
      `${step} done`,
      await counter.read(({ count, disorders }) => `${count} ${disorders}`),
    );
  });
}
