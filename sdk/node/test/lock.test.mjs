import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { BANK, Bank } from "./support/bank.mjs";
import { clusterFor, eventually, PATIENCE_MS } from "./support/common.mjs";

const LONG = { ttlMs: PATIENCE_MS * 3 };

test("locks on three nodes", async (t) => {
  const { cluster, clients } = await clusterFor(t, 3);
  const [a, b, c] = clients;

  /** Starts a wait, and returns once it is in the log. Nothing else is being logged meanwhile. */
  async function queue(client, options) {
    const before = await client.readIndex();
    const granted = client.lock("job", { ...LONG, ...options });
    await client.wait(before + 1);
    return { granted };
  }

  await t.test("waiters are served in order, and those who gave up are passed over", async () => {
    const first = await a.lock("job", LONG);
    await assert.rejects(b.lock("job", { wait: false }), { code: "lock_held" });
    const controller = new AbortController();
    const { granted: abandoned } = await queue(c, { signal: controller.signal });
    const { granted: second } = await queue(b);
    const { granted: third } = await queue(a);
    controller.abort();
    await assert.rejects(abandoned, { code: "aborted" });
    await assert.rejects(c.lock("job", { ...LONG, timeoutMs: 100 }), {
      code: /timeout|busy|no_leader/,
    });
    await first.release();
    assert.equal(first.signal.reason.code, "closed");
    await (await second).release();
    assert.ok(first.token < (await second).token && (await second).token < (await third).token);
    await (await third).release();
    await eventually("no lock to be left", async () => (await a.status()).locks === 0);
  });

  await t.test("contenders never hold it together, while the leader is killed", async () => {
    const tokens = [];
    let holders = 0;
    let running = true;
    const contend = async (client) => {
      while (running) {
        await client.withLock(
          "turn",
          async (lock) => {
            assert.equal(++holders, 1);
            tokens.push(lock.token);
            await client.propose(lock.token, { fence: lock });
            holders--;
          },
          LONG,
        );
      }
    };
    const contenders = Promise.all(clients.map(contend));
    const moreTurns = (from = tokens.length) =>
      Promise.race([contenders, eventually("more turns", () => tokens.length > from + 10)]);
    await moreTurns();
    const leader = await cluster.leader();
    await leader.kill();
    await leader.start();
    await moreTurns();
    running = false;
    await contenders;
    assert.ok(tokens.every((token, i) => i === 0 || token > tokens[i - 1]));
  });

  await t.test("a holder that is cut off is told before the next is given the lock", async () => {
    const bank = await b.replicate(new Bank(), BANK);
    const cutOff = await a.lock("lease", { ttlMs: 1000 });
    cluster.nodes[0].pause();
    const next = await b.lock("lease", LONG);
    assert.equal(cutOff.held, false);
    assert.equal(cutOff.signal.reason.code, "lock_lost");
    cluster.nodes[0].resume();
    await assert.rejects(a.propose("stale", { fence: cutOff }), {
      code: "fenced",
      outcome: "not_applied",
    });
    await assert.rejects(bank.using({ fence: cutOff }).call("deposit", "x", 1), { code: "fenced" });
    assert.equal(await bank.using({ fence: next }).call("deposit", "x", 1), 1);
  });

  await t.test("close releases what is held", async () => {
    const waiting = c.lock("lease", LONG);
    await b.close();
    assert.ok((await waiting).held);
  });
});

test("a lock is renewed until its holder stalls, which the holder sees at once", async (t) => {
  const { sidecar, node } = await clusterFor(t);
  const warned = once(sidecar, "warning");
  const stalling = sidecar.withLock(
    "job",
    async (lock) => {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500);
      assert.equal(lock.held, false);
      await sleep(PATIENCE_MS, undefined, { signal: lock.signal });
    },
    { ttlMs: 500 },
  );
  await assert.rejects(stalling, { code: "lock_lost" });
  assert.equal((await warned)[0].code, "lock_lost");

  const lock = await sidecar.lock("kept", { ttlMs: 6000 });
  await node.kill();
  await node.start();
  const index = await sidecar.propose("still the holder", { fence: lock });
  await sidecar.wait(index + 1);
  assert.ok(lock.held);
  await assert.rejects(sidecar.lock("job", { ttlMs: 5 }), RangeError);
});
