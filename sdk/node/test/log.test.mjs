import assert from "node:assert/strict";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { connect, Undecodable } from "raftsidecar";
import { startCluster } from "raftsidecar/testing";
import { Connection } from "../lib/connection.js";
import {
  clusterFor,
  collect,
  eventually,
  hex,
  PATIENCE_MS,
  SMALL_LOG,
  tempFolder,
  vectors,
} from "./support/common.mjs";

const replay = (sidecar, options) => collect(sidecar.entries({ follow: false, ...options }));
const commandsOf = (entries) => entries.map((entry) => entry.command);

test("a connection error names the path and the likely cause", async (t) => {
  const socket = join(tempFolder(t), "other.sock");
  await assert.rejects(connect({ socket, timeoutMs: 50 }), {
    code: "unreachable",
    message: /other\.sock: there is no such socket/,
  });
  await assert.rejects(connect({ socket: `/${"x".repeat(200)}` }), {
    code: "unreachable",
    message: /choose a shorter one/,
  });
  await assert.rejects(connect({ socket, signal: AbortSignal.timeout(10) }), { code: "aborted" });
  await assert.rejects(connect(socket), /connect\(\{ socket: path \}\)/);
  const server = createServer((peer) =>
    peer
      .on("error", () => {})
      .resume()
      .end("HTTP/1.1 400 Bad Request\r\n\r\n"),
  );
  await once(server.listen(socket), "listening");
  t.after(() => server.close());
  await assert.rejects(connect({ socket }), {
    code: "protocol_error",
    message: /is it a raftsidecar socket/,
  });
  await assert.rejects(
    startCluster({ nodes: 1, binary: `${socket}.missing` }),
    /set RAFTSIDECAR_BIN/,
  );
});

test("one node's log", async (t) => {
  const { sidecar, node } = await clusterFor(t);

  await t.test("proposals come back at their indexes, and a key gives the first", async () => {
    const indexes = await Promise.all([
      sidecar.propose("a"),
      sidecar.proposeMany(["b", "c"], { key: "k" }),
      sidecar.propose("d"),
    ]);
    assert.equal(await sidecar.proposeMany(["b", "c"], { key: "k" }), indexes[1]);
    assert.ok((await sidecar.readIndex()) >= indexes[2]);
    const entries = (await replay(sidecar)).map(({ index, command, key }) => [index, command, key]);
    const [a, b, d] = indexes;
    assert.deepEqual(entries, [
      [a, "a", undefined],
      [b, "b", "k"],
      [b + 1, "c", "k"],
      [d, "d", undefined],
    ]);
    assert.deepEqual(commandsOf(await replay(sidecar, { after: b })), ["c", "d"]);
  });

  await t.test("since and until go by event time", async () => {
    await sidecar.proposeMany([10, 20, 30, "now"], { eventTimes: [10, new Date(20), 30, null] });
    await sidecar.propose("late", { eventTime: 25 });
    const entries = await replay(sidecar, { since: 20, until: new Date(30) });
    assert.deepEqual(
      entries.map(({ command, eventTime }) => [command, eventTime]),
      [
        [20, 20],
        ["late", 25],
      ],
    );
  });

  await t.test(
    "bad input is refused before it is sent, and the limits can be reached",
    async () => {
      await assert.rejects(sidecar.propose(1, { key: "" }), RangeError);
      await assert.rejects(sidecar.propose(1, { eventTime: new Date("soon") }), RangeError);
      await assert.rejects(sidecar.propose(1, { timeoutMs: Number.NaN }), RangeError);
      await assert.rejects(sidecar.proposeMany([1, 2], { eventTimes: [1] }), RangeError);
      await assert.rejects(sidecar.proposeMany(new Array(65_537).fill(0)), { code: "too_large" });
      await assert.rejects(sidecar.proposeMany(new Array(5).fill(new Uint8Array(4e6))), {
        code: "too_large",
      });
      await assert.rejects(replay(sidecar, { after: 1e9 }), { code: "ahead_of_log" });
      await assert.rejects(replay(sidecar, { cluster: "0123456789abcdef" }), {
        code: "wrong_cluster",
      });
      await assert.rejects(sidecar.wait(1, { node: "nobody" }), { code: "unknown_node" });
      const after = (await sidecar.proposeMany(new Array(65_536).fill(0))) - 1;
      await sidecar.propose(new Uint8Array((4 << 20) - 5));
      assert.equal((await replay(sidecar, { after })).length, 65_537);
    },
  );

  await t.test("no command that the daemon takes breaks the stream", async () => {
    const { values, invalid } = vectors("values.json");
    const taken = vectors("protocol.json").commands.filter((vector) => vector.code === null);
    const commands = [...invalid, ...values, ...taken].map((vector) => hex(vector.hex));
    const raw = new Connection(node.socket, { connected() {}, role() {}, closed() {} });
    raw.queue({ op: "hello", version: 1 }, () => {});
    const { index } = await new Promise((resolve) =>
      raw.send({ op: "propose", commands }, (_, reply) => resolve(reply)),
    );
    raw.close();
    const received = commandsOf(await replay(sidecar, { after: index - 1 }));
    assert.equal(received.length, commands.length);
    invalid.forEach((_, i) => {
      assert.ok(received[i] instanceof Undecodable);
      assert.deepEqual(received[i].bytes, commands[i]);
    });
  });

  await t.test("a slow reader and a writer ride out a crash and a restart", async () => {
    const after = await sidecar.readIndex();
    const controller = new AbortController();
    const entries = sidecar.entries({ after, signal: controller.signal });
    const first = entries.next();
    const events = [];
    for (const name of ["disconnect", "reconnect"]) sidecar.on(name, () => events.push(name));
    const padding = "p".repeat(2000);
    const proposals = [];
    for (const interrupt of [() => node.kill(), () => node.stop()]) {
      for (let i = 0; i < 2000; i++) proposals.push(sidecar.propose([proposals.length, padding]));
      await proposals.at(-1500);
      await interrupt();
      const early = connect({ socket: node.socket, timeoutMs: PATIENCE_MS });
      await node.start();
      await (await early).close();
    }
    const indexes = await Promise.all(proposals);
    for (const [number, index] of indexes.entries()) {
      const { value } = await (number === 0 ? first : entries.next());
      assert.deepEqual([value.command[0], value.index], [number, index]);
    }
    const waiting = entries.next();
    controller.abort();
    await assert.rejects(waiting, { code: "aborted" });
    await sidecar.status();
    assert.deepEqual(events, ["disconnect", "reconnect", "disconnect", "reconnect"]);
  });

  await t.test("a client does not follow its socket to another cluster", async () => {
    const reported = once(sidecar, "error");
    await node.kill();
    rmSync(node.configFile.replace(".toml", ""), { recursive: true });
    await node.start();
    assert.equal((await reported)[0].code, "wrong_cluster");
    await assert.rejects(sidecar.propose(1), { code: "wrong_cluster", outcome: "not_applied" });
  });
});

test("close fails what is waiting", async (t) => {
  const { sidecar } = await clusterFor(t);
  const waiting = Promise.allSettled([
    sidecar.propose(1),
    sidecar.wait(1e6),
    sidecar.entries().next(),
  ]);
  await sidecar.close();
  assert.deepEqual(
    (await waiting).map(({ reason }) => reason.code),
    ["closed", "closed", "closed"],
  );
  await assert.rejects(sidecar.lock("late"), { code: "closed" });
});

test("role events tell of a new leader", async (t) => {
  const { cluster, clients } = await clusterFor(t, 3);
  const old = await cluster.leader();
  const survivor = clients.find((client) => client.node !== old.name);
  const leaders = [];
  survivor.on("role", ({ leader }) => leaders.push(leader));
  await old.kill();
  await eventually("a role event", () => leaders.some((leader) => leader && leader !== old.name));
  assert.equal(survivor.role.leader, leaders.at(-1));
});

class Concatenation {
  bytes = Buffer.alloc(0);
  restores = 0;

  async apply(entries, position) {
    if (commandsOf(entries).includes("poison")) throw new Error("the disk is full");
    this.bytes = Buffer.concat([this.bytes, ...commandsOf(entries)]);
    this.position = position;
  }

  async *snapshot() {
    for (let at = 0; at < this.bytes.length; at += 700_001)
      yield this.bytes.subarray(at, at + 700_001);
  }

  async restore(chunks, position) {
    this.bytes = await buffer(chunks);
    this.position = position;
    this.restores++;
  }
}

test("a state machine snapshots, restores, resumes from its position and stops on an exception", async (t) => {
  const { sidecar } = await clusterFor(t, 1, SMALL_LOG);
  const first = new Concatenation();
  const attachment = await sidecar.attach(first, { name: "bytes" });
  const written = await sidecar.proposeMany([1, 2, 3].map((byte) => Buffer.alloc(2_000_000, byte)));
  await eventually("the log to be compacted", async () => {
    await attachment.reach(await sidecar.propose(Buffer.alloc(100_000, 4)));
    return (await sidecar.status()).first_index > written;
  });
  await assert.rejects(replay(sidecar), { code: "compacted" });
  await attachment.close();

  await sidecar.propose(Buffer.from("while detached"));
  const second = new Concatenation();
  const fresh = await sidecar.attach(second, { name: "bytes" });
  const resumed = await sidecar.attach(first, { name: "bytes", position: first.position });
  await Promise.all([fresh.sync(), resumed.sync()]);
  assert.deepEqual([first.restores, second.restores], [0, 1]);
  assert.ok(first.bytes.equals(second.bytes));
  assert.equal(second.bytes.subarray(-14).toString(), "while detached");
  await fresh.close();

  const position = { cluster: "0123456789abcdef", through: 1 };
  await assert.rejects(sidecar.attach(second, { name: "bytes", position }), {
    code: "wrong_cluster",
  });
  const reported = once(sidecar, "error");
  const poison = await sidecar.propose("poison");
  const [error] = await reported;
  assert.deepEqual([error.code, error.cause.message], ["replica_failed", "the disk is full"]);
  assert.ok(first.position.through < poison);
});
