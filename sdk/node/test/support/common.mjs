import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { startCluster } from "raftsidecar/testing";

export const SDK = fileURLToPath(new URL("../..", import.meta.url));
export const ROOT = join(SDK, "../..");
export const PATIENCE_MS = 90_000;
export const SMALL_LOG = { log: { snapshot_after: "64KiB", segment_size: "64KiB" } };

process.env.RAFTSIDECAR_BIN ||= join(ROOT, "bin/raftsidecar");

export const hex = (text) => new Uint8Array(Buffer.from(text, "hex"));
export const toHex = (bytes) => Buffer.from(bytes).toString("hex");

export function vectors(name) {
  return JSON.parse(readFileSync(join(ROOT, "tests/vectors", name), "utf8"));
}

export function tempFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), "sdk-"));
  t.after(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Starts a cluster for one test, with a patient client on each node. */
export async function clusterFor(t, nodes = 1, config = {}) {
  const cluster = await startCluster({ nodes, config });
  t.after(() => cluster.close());
  const clients = await Promise.all(
    cluster.nodes.map((node) => node.connect({ timeoutMs: PATIENCE_MS })),
  );
  for (const client of clients) client.on("warning", (warning) => t.diagnostic(warning.message));
  return { cluster, clients, node: cluster.nodes[0], sidecar: clients[0] };
}

export async function eventually(what, condition) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(5)) {
    const value = await condition();
    if (value) return value;
  }
  assert.fail(`timed out waiting for ${what}`);
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

/** Gives a function that returns whole numbers below its argument, the same for the same seed. */
export function seededRandom(seed) {
  let state = Math.imul(seed, 0x9e3779b1) | 1;
  return (bound) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return Math.floor(((state >>> 0) / 2 ** 32) * bound);
  };
}

/** Runs a Node program beside a daemon, until the test ends. */
export function startApp(t, node, args) {
  const env = { ...process.env, RAFTSIDECAR_SOCKET: node.socket };
  const child = spawn(process.execPath, args, { env, stdio: ["pipe", "pipe", "inherit"] });
  const exited = new Promise((resolve) => child.on("close", resolve));
  const lines = [];
  createInterface(child.stdout).on("line", (line) => lines.push(line));
  const kill = () => {
    child.kill("SIGKILL");
    return exited;
  };
  t.after(kill);
  const printed = (pattern) =>
    eventually(`${pattern} from ${args[0]}`, () => {
      const match = lines.map((line) => pattern.exec(line)).find(Boolean);
      assert.ok(match || child.exitCode === null || child.stdout.readable, `${args[0]} has exited`);
      return match;
    });
  return { child, lines, exited, kill, printed };
}
