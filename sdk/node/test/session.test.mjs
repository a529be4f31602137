import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { encode } from "@msgpack/msgpack";
import { AppliedError, NotAppliedError, OutcomeUnknownError } from "raftsidecar";
import { Applier } from "../lib/class/applier.js";
import { BANK, Bank } from "./support/bank.mjs";
import { collect, eventually, seededRandom } from "./support/common.mjs";
import { CLUSTER, scriptedDaemon } from "./support/scripted-daemon.mjs";

const numbers = ({ session, seq, settled, commands }) => ({ session, seq, settled, commands });

test("the calls of one turn travel in one request, which a refused value does not spoil", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t);
  const first = sidecar.propose("a");
  const refused = assert.rejects(sidecar.propose(["b", undefined]), NotAppliedError);
  const last = sidecar.propose("c", { eventTime: 5 });
  const request = await next("propose");
  assert.deepEqual(numbers(request), { session: 1, seq: 1, settled: 0, commands: ["a", "c"] });
  assert.deepEqual(request.event_times, [null, 5]);
  request.reply({ index: 7 });
  assert.deepEqual(await Promise.all([first, last, refused]), [7, 8, undefined]);
});

test("a definite refusal after a lost attempt is not reported as definite", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t);
  const call = sidecar.propose("a");
  (await next("propose")).socket.destroy();
  (await next("propose")).refuse("bad_request", true);
  await assert.rejects(call, OutcomeUnknownError);
});

test("a committed refusal settles a lost attempt too", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t);
  const call = sidecar.propose("a", { fence: { name: "job", token: 3 } });
  (await next("propose")).socket.destroy();
  const again = await next("propose");
  assert.deepEqual([again.seq, again.fence], [1, ["job", 3]]);
  again.refuse("fenced", true);
  await assert.rejects(call, { code: "fenced", outcome: "not_applied" });
});

test("when a session expires, only what was certainly not applied moves to the next", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t);
  const doubtful = sidecar.propose("a", { key: "a" });
  const certain = sidecar.propose("b", { key: "b" });
  (await next("propose")).refuse("session_expired", false);
  (await next("propose")).refuse("session_expired", true);
  await assert.rejects(doubtful, { code: "session_expired", outcome: "unknown" });
  const moved = await next("propose");
  assert.deepEqual(numbers(moved), { session: 2, seq: 1, settled: 0, commands: ["b"] });
  moved.reply({ index: 9 });
  assert.equal(await certain, 9);
});

test("an abort says whether the command had left, and the client goes on", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t);
  const aborted = sidecar.propose("never", { signal: AbortSignal.abort() });
  await assert.rejects(aborted, { code: "aborted", outcome: "not_applied" });
  const controller = new AbortController();
  const call = sidecar.propose("sent", { signal: controller.signal });
  const request = await next("propose");
  controller.abort("enough");
  await assert.rejects(call, { code: "aborted", outcome: "unknown", cause: "enough" });
  request.socket.destroy();
  const later = sidecar.propose("later");
  const following = await next("propose");
  assert.deepEqual(numbers(following), { session: 1, seq: 2, settled: 1, commands: ["later"] });
  following.reply({ index: 4 });
  assert.equal(await later, 4);
});

test("a daemon that says nothing costs a call its timeout, with the outcome unknown", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t, { read() {} });
  const opening = sidecar.propose("opens the session");
  (await next("propose")).reply({ index: 1 });
  await opening;
  await Promise.all([
    assert.rejects(sidecar.propose("a", { timeoutMs: 20 }), {
      code: "timeout",
      outcome: "unknown",
    }),
    assert.rejects(sidecar.readIndex({ timeoutMs: 20 }), { code: "timeout" }),
  ]);
});

test("past the queue's limit calls are refused, and drain waits for room", async (t) => {
  const { sidecar } = await scriptedDaemon(t, { session() {} });
  const controller = new AbortController();
  const command = new Uint8Array(4_000_000);
  const calls = Array.from({ length: 68 }, () =>
    sidecar.propose(command, { signal: controller.signal }),
  );
  await assert.rejects(sidecar.propose(1), { code: "busy", outcome: "not_applied" });
  const drained = sidecar.drain();
  assert.equal(await Promise.race([drained, setImmediate("waiting")]), "waiting");
  controller.abort();
  for (const { reason } of await Promise.allSettled(calls)) assert.equal(reason.code, "aborted");
  await drained;
});

test("under random faults, commands are applied once and in order, and outcomes are true", async (t) => {
  for (let seed = 1; seed <= 6; seed++) {
    const random = seededRandom(seed);
    const log = [];
    const sessions = [null];
    let faults = 40;
    const { sidecar } = await scriptedDaemon(t, {
      session(request) {
        request.reply({
          session: sessions.push({ next: 1, answers: new Map() }) - 1,
          cluster: CLUSTER,
        });
      },
      propose(request) {
        const fault = random(4) === 0 && faults-- > 0 ? random(7) : -1;
        if (fault === 0) sessions[request.session] = null;
        const session = sessions[request.session];
        if (!session) return request.refuse("session_expired", true);
        if (fault === 1) return request.socket.destroy();
        if (fault === 2) return request.refuse("busy", true);
        if (fault === 3) return request.refuse("too_large", true);
        assert.ok(request.settled < request.seq);
        session.next = Math.max(session.next, request.settled + 1);
        if (request.seq === session.next) {
          session.answers.set(request.seq, log.length + 1);
          session.next += request.commands.length;
          log.push(...request.commands);
        }
        if (!session.answers.has(request.seq)) request.refuse("bad_seq", false);
        else if (fault === 4) request.socket.destroy();
        else if (fault === 5) request.refuse("timeout", false);
        else request.reply({ index: session.answers.get(request.seq) });
      },
    });
    const outcomes = [];
    for (let command = 0; command < 400; command++) {
      const controller = random(10) === 0 ? new AbortController() : undefined;
      const options = {
        signal: controller?.signal,
        key: random(3) === 0 ? `k${command}` : undefined,
      };
      outcomes.push(sidecar.propose(command, options).catch((error) => error));
      if (random(3) === 0) await setImmediate();
      if (random(12) === 0) await outcomes[random(outcomes.length)];
      controller?.abort();
    }
    const settled = await Promise.all(outcomes);
    await sidecar.close();
    assert.deepEqual(
      log,
      [...new Set(log)].sort((a, b) => a - b),
      `seed ${seed}`,
    );
    assert.ok(log.length > 100);
    settled.forEach((outcome, command) => {
      if (typeof outcome === "number") assert.equal(log[outcome - 1], command, `seed ${seed}`);
      else if (outcome instanceof NotAppliedError)
        assert.ok(!log.includes(command), `seed ${seed}`);
      else assert.ok(outcome instanceof OutcomeUnknownError, `seed ${seed}: ${outcome}`);
    });
  }
});

test("a call gets its result whether its entry or its reply comes first", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t);
  const bank = await sidecar.replicate(new Bank(), BANK);
  const early = [bank.call("deposit", "x", 1), bank.call("deposit", "x", 2)];
  (await next("propose")).deliver(5);
  assert.deepEqual(await Promise.all(early), [1, 3]);
  const late = bank.call("deposit", "x", 4);
  const request = await next("propose");
  assert.equal(request.settled, 2);
  request.reply({ index: 7 });
  request.deliver(7);
  assert.equal(await late, 7);
});

test("a restore that passes over a call gives its index, or its kept result", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t);
  const bank = await sidecar.replicate(new Bank(), BANK);
  const before = bank.call("deposit", "x", 1).catch((error) => error);
  const keyed = bank.using({ key: "k" }).call("deposit", "x", 2);
  const after = bank.call("deposit", "x", 4).catch((error) => error);
  const requests = [await next("propose"), await next("propose"), await next("propose")];
  const elsewhere = new Applier(new Bank(), BANK);
  requests.forEach(({ encoded: [command], key }, i) => {
    elsewhere.apply({
      index: 5 + i,
      time: 0,
      key,
      bytes: Buffer.from(command),
      start: 0,
      end: command.length,
    });
  });
  const data = elsewhere.snapshot();
  requests[0].reply({ index: 5 });
  requests[1].reply({ index: 6 });
  requests[0].send({ op: "restore", index: 6, offset: 0, data: encode("abandoned") });
  requests[0].send({ op: "restore", index: 8, offset: 0, data: data.subarray(0, 9) });
  requests[0].send({ op: "restore", index: 8, offset: 9, data: data.subarray(9), done: true });
  requests[2].reply({ index: 7 });
  assert.equal(await keyed, 3);
  for (const [error, index] of [
    [await before, 5],
    [await after, 7],
  ]) {
    assert.ok(error instanceof AppliedError);
    assert.deepEqual([error.code, error.index], ["result_unavailable", index]);
  }
  assert.equal(await bank.read((state) => state.balances.get("x"), { minIndex: 8 }), 7);
});

test("a replica that stops inside a request keeps the results that it gave", async (t) => {
  class Fragile {
    run(depth) {
      return depth === 0 ? "done" : this.run(depth - 1).concat("");
    }
  }
  const { sidecar, next } = await scriptedDaemon(t);
  const replica = await sidecar.replicate(new Fragile(), { commands: ["run"] });
  const calls = Promise.allSettled([0, 1e7, 0].map((depth) => replica.call("run", depth)));
  const reported = once(sidecar, "error");
  (await next("propose")).deliver(3);
  const outcomes = (await calls).map(
    ({ value, reason }) => value ?? [reason.code, reason.outcome, reason.index],
  );
  assert.deepEqual(outcomes, [
    "done",
    ["replica_failed", "applied", 4],
    ["replica_failed", "applied", 5],
  ]);
  assert.equal((await reported)[0].index, 4);
  await assert.rejects(replica.read(String, { local: true }), { code: "replica_failed" });
});

test("a state machine's restore that breaks off is begun again, from its old position", async (t) => {
  const subscriptions = [];
  const { sidecar } = await scriptedDaemon(t, {
    subscribe(request) {
      const isFirst = subscriptions.push(request.after) === 1;
      request.reply({ cluster: CLUSTER, commit: 9 });
      for (let offset = 0; offset < 20; offset++) {
        request.send({
          op: "restore",
          index: 9,
          offset,
          data: Uint8Array.of(offset),
          done: !isFirst && offset === 19,
        });
      }
      if (isFirst) request.socket.end();
    },
  });
  const restored = [];
  const machine = {
    async restore(chunks, position) {
      restored.push([Buffer.concat(await collect(chunks)).length, position]);
    },
  };
  const attachment = await sidecar.attach(machine, {
    name: "app",
    position: { cluster: CLUSTER, through: 2 },
  });
  assert.deepEqual(subscriptions, [2, 2]);
  assert.deepEqual(restored, [[20, { cluster: CLUSTER, through: 9 }]]);
  assert.equal(attachment.index, 9);
});

test("a restore that comes during an upload ends it, and does not wait behind it", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t, {
    subscribe(request) {
      request.reply({ cluster: CLUSTER, commit: 0 });
      request.send({ op: "snapshot_request", index: 0 });
    },
  });
  const machine = { snapshot: () => [new Uint8Array(3 << 20)], restore: collect };
  const attachment = await sidecar.attach(machine, { name: "app" });
  const unanswered = await next("snapshot_chunk");
  for (let i = 0; i < 10; i++) {
    const data = new Uint8Array(500_000);
    unanswered.send({ op: "restore", index: 9, offset: i * data.length, data, done: i === 9 });
  }
  await attachment.reach(9);
  assert.equal(attachment.index, 9);
});

test("a lock that was granted after a long wait is renewed before it is trusted", async (t) => {
  const { sidecar, next } = await scriptedDaemon(t, {
    renew: (r) => r.reply(),
    unlock: (r) => r.reply(),
  });
  const waiting = sidecar.lock("job", { ttlMs: 900 });
  const first = await next("lock");
  const asked = Date.now();
  await eventually("most of the lock's life to pass", () => Date.now() - asked > 700);
  first.reply({ token: 4 });
  const second = await next("lock");
  assert.equal(second.owner, first.owner);
  second.refuse("table_full", true);
  await assert.rejects(waiting, { code: "table_full" });
});

test("a lock whose renewal has no answer aborts its signal by itself", async (t) => {
  const { sidecar } = await scriptedDaemon(t, { lock: (request) => request.reply({ token: 4 }) });
  const warned = once(sidecar, "warning");
  const { signal } = await sidecar.lock("job", { ttlMs: 100 });
  assert.equal((await warned)[0], signal.reason);
  assert.equal(signal.reason.code, "lock_lost");
});
