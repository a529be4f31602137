import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { NotAppliedError, tuple } from "raftsidecar";
import { BANK, Bank, Overdrawn, Point } from "./support/bank.mjs";
import { clusterFor, eventually, SMALL_LOG } from "./support/common.mjs";

const copyOf = (replica, options) =>
  replica.read((state) => structuredClone({ ...state }), options);

test("calls on three nodes give results, exceptions and one state", async (t) => {
  const { cluster, clients } = await clusterFor(t, 3);
  const banks = await Promise.all(clients.map((client) => client.replicate(new Bank(), BANK)));

  await t.test("a read on any node sees the write before it", async () => {
    for (let total = 1; total <= 30; total++) {
      assert.equal(await banks[total % 3].call("deposit", "x", 1), total);
      assert.equal(await banks[(total + 1) % 3].read((state) => state.balances.get("x")), total);
    }
  });

  await t.test("calls that are not awaited keep their order", async () => {
    const totals = await Promise.all(
      Array.from({ length: 20_000 }, () => banks[0].call("deposit", "y", 1)),
    );
    assert.ok(totals.every((total, i) => total === i + 1));
  });

  await t.test("a key gives the first result or exception on every node", async () => {
    const paid = await Promise.all(
      banks.map((bank) => bank.using({ key: "pay" }).call("deposit", "z", 5)),
    );
    assert.deepEqual(paid, [5, 5, 5]);
    for (const bank of banks) {
      await assert.rejects(bank.using({ key: "take" }).call("withdraw", "z", 6), Overdrawn);
      await bank.call("deposit", "z", 10);
    }
    await assert.rejects(banks[1].using({ key: "pay" }).call("deposit", "z", 6), {
      code: "key_mismatch",
    });
  });

  await t.test("a command sees its entry", async () => {
    const { index, time, key } = await banks[1].using({ key: "look" }).call("entry");
    const { value: entry } = await clients[2].entries({ after: index - 1 }).next();
    assert.deepEqual([entry.index, entry.time, entry.key, key], [index, time, "look", "look"]);
  });

  await t.test("what a read gives is a copy", async () => {
    const before = await copyOf(banks[0]);
    const views = [
      await banks[0].read((state) => state.balances),
      await banks[0].waitFor((state) => state.balances),
      (await banks[0].read((state) => state)).balances,
      (await banks[0].read(({ balances }) => [{ balances, next: undefined }]))[0].balances,
    ];
    for (const balances of views) {
      assert.deepEqual(balances, before.balances);
      balances.clear();
    }
    assert.deepEqual(await copyOf(banks[0]), before);
  });

  await t.test("waitFor and minIndex follow another node's write", async () => {
    const seen = banks[2].waitFor((state) => state.balances.get("w"));
    await banks[0].call("deposit", "w", 7);
    assert.equal(await seen, 7);
    assert.equal(
      await banks[1].read((state) => state.balances.get("w"), { minIndex: banks[0].index }),
      7,
    );
    await clients[0].wait(banks[0].index, { node: "n3", level: "applied" });
    await assert.rejects(
      banks[0].waitFor(() => false, { timeoutMs: 10 }),
      { code: "timeout" },
    );
  });

  await t.test("with no majority, local reads work and the rest says why not", async () => {
    const before = await copyOf(banks[0]);
    await Promise.all([cluster.nodes[1].kill(), cluster.nodes[2].kill()]);
    await eventually(
      "the leader to be missed",
      async () => (await clients[0].status()).leader === null,
    );
    assert.deepEqual(await copyOf(banks[0], { local: true }), before);
    assert.deepEqual(
      await copyOf(await clients[0].replicate(new Bank(), BANK), { local: true }),
      before,
    );
    await Promise.all([
      assert.rejects(banks[0].using({ timeoutMs: 100 }).call("deposit", "x", 1), {
        code: "no_leader",
        outcome: "not_applied",
      }),
      assert.rejects(banks[0].read(String, { timeoutMs: 100 }), { code: "no_leader" }),
      assert.rejects(banks[1].using({ timeoutMs: 100 }).call("deposit", "x", 1), {
        code: "unreachable",
        outcome: "not_applied",
      }),
    ]);
    const waiting = banks.map((bank) => bank.call("deposit", "x", 1));
    await Promise.all([cluster.nodes[1].start(), cluster.nodes[2].start()]);
    assert.deepEqual((await Promise.all(waiting)).sort(), [31, 32, 33]);
  });
});

test("rich values and kept results pass exactly through a command and a snapshot", async (t) => {
  const { sidecar } = await clusterFor(t, 1, SMALL_LOG);
  const values = [
    new Map([[1, new Set(["a", 2n])]]),
    new Map([
      ["10", 1],
      ["9", 2],
    ]),
    new Date(1_800_000_000_123),
    [2n ** 70n, 5n, -0, Number.NaN],
    JSON.parse('{"__proto__": {"admin": true}}'),
    new Point(tuple(1, "a"), new Point(null, Uint8Array.of(0, 255))),
    "\ufeff".repeat(300),
    "large ".repeat(500_000),
  ];
  const bank = await sidecar.replicate(new Bank(), BANK);
  assert.equal(await bank.using({ key: "first" }).call("deposit", "x", 1), 1);
  for (const value of values) assert.deepEqual((await bank.call("note", value)).at(-1), value);
  await assert.rejects(bank.call("note", { at: /x/ }), {
    code: "unsupported_value",
    message: /Bank\.note's arguments\[0\]\.at/,
  });
  await assert.rejects(bank.call("note", "x".repeat(5 << 20)), { code: "too_large" });
  await assert.rejects(bank.call("missing"), NotAppliedError);
  const written = bank.index;
  await eventually("the log to be compacted", async () => {
    await sidecar.propose("no class command".repeat(20_000));
    const status = await sidecar.status();
    return status.snapshot_index >= written && status.first_index > 3;
  });

  const restores = (await sidecar.status()).counters.restores;
  const restored = await sidecar.replicate(new Bank(), BANK);
  assert.ok((await sidecar.status()).counters.restores > restores);
  assert.deepEqual(await restored.read((state) => state.notes), values);
  assert.equal(await restored.using({ key: "first" }).call("deposit", "x", 1), 1);
});

test("an old replica stops at a new command, and skip passes it", async (t) => {
  const { sidecar } = await clusterFor(t);
  const old = await sidecar.replicate(new Bank(), BANK);
  const reported = once(sidecar, "error");
  const index = await sidecar.propose(["audit", []]);
  const [error] = await reported;
  assert.deepEqual([error.code, error.index], ["unknown_command", index]);
  await assert.rejects(old.call("entry"), { code: "unknown_command", outcome: "not_applied" });
  await assert.rejects(sidecar.replicate(new Bank(), BANK), { code: "unknown_command", index });

  const state = new Bank();
  const skipping = await sidecar.replicate(state, { ...BANK, skip: [index] });
  assert.equal(await skipping.call("deposit", "x", 1), 1);
  await assert.rejects(sidecar.replicate(state, BANK), /has been replicated/);
  await assert.rejects(sidecar.dictionary(), { code: "wrong_app" });
});

test("a replica whose state is unfit warns, declines snapshots and goes on", async (t) => {
  class Patterns {
    list = [];
    add(source) {
      return this.list.push(new RegExp(source));
    }
  }
  const { sidecar } = await clusterFor(t, 1, SMALL_LOG);
  const warnings = [];
  sidecar.removeAllListeners("warning").on("warning", (warning) => warnings.push(warning.message));
  const patterns = await sidecar.replicate(new Patterns(), { commands: ["add"] });
  await patterns.call("add", "a");
  await eventually("the early warning", () => warnings.length === 1);
  await sidecar.propose("x".repeat(200_000));
  await eventually(
    "a declined snapshot",
    async () => (await sidecar.status()).counters.snapshots_failed > 0,
  );
  assert.match(warnings[1], /Patterns\.list\[0\] is an instance of RegExp/);
  assert.equal(await patterns.call("add", "b"), 2);
});

test("the dictionary's compare-and-set loses no update", async (t) => {
  const { sidecar } = await clusterFor(t);
  const dictionaries = await Promise.all(
    [1, 2, 3].map(() => sidecar.dictionary({ types: [Point] })),
  );
  const [first, second] = dictionaries;
  const increment = async (dictionary) => {
    for (let done = 0; done < 10; ) {
      const { value = 0, version } = await dictionary.getVersioned("count");
      if (await dictionary.compareAndSet("count", version, value + 1)) done++;
    }
  };
  await Promise.all(dictionaries.map(increment));
  assert.equal(await first.get("count"), 30);

  const version = await first.set("__proto__", new Point(1, 2));
  assert.deepEqual(
    await second.toMap(),
    new Map([
      ["count", 30],
      ["__proto__", new Point(1, 2)],
    ]),
  );
  const changed = second.waitForChange("__proto__", version);
  assert.equal(await first.compareAndDelete("__proto__", version - 1), false);
  assert.equal(await first.compareAndDelete("__proto__", version), true);
  assert.deepEqual(await changed, { value: undefined, version: 0 });
  assert.deepEqual(
    [await first.delete("count"), await first.delete("count"), await second.keys()],
    [true, false, []],
  );
  await assert.rejects(first.set(7, "x"), TypeError);
});
