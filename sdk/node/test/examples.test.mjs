import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { clusterFor, collect, eventually, ROOT, startApp } from "./support/common.mjs";

test("the key-value server keeps to its routes", async (t) => {
  const { node } = await clusterFor(t);
  const servers = [1, 2].map(() => startApp(t, node, [join(ROOT, "examples/kv/server.mjs"), "0"]));
  const urls = await Promise.all(
    servers.map(async (server) => (await server.printed(/^listening on (.*)/))[1]),
  );
  const once = { "Idempotency-Key": "once" };
  const steps = [
    ["PUT", "/kv/caf%C3%A9/__proto__", { body: "\ufeffé" }, 204, ""],
    ["GET", "/kv/café/__proto__", {}, 200, "\ufeffé"],
    ["DELETE", "/kv/café/__proto__", {}, 204],
    ["DELETE", "/kv/café/__proto__", {}, 404],
    ["GET", "/counters/n", {}, 200, "0"],
    ["POST", "/counters/n", { headers: once }, 200, "1"],
    ["POST", "/counters/n", { headers: once }, 200, "1"],
    ["POST", "/counters/n", {}, 200, "2"],
    ["POST", "/counters/m", { headers: once }, 422],
    ["POST", "/counters/m", { headers: { "Idempotency-Key": "k".repeat(300) } }, 400],
    ["PUT", "/kv/a", { body: Uint8Array.of(0xff) }, 400],
    ["PUT", "/kv/a", { body: "x".repeat(2 ** 20 + 1) }, 413],
    ["GET", "/kv/%ff", {}, 400],
    ["GET", "/kv/", {}, 404],
    ["POST", "/kv/a", {}, 405],
  ];
  for (const [i, [method, path, options, status, body]] of steps.entries()) {
    const response = await fetch(urls[i % 2] + path, { method, ...options });
    const text = Buffer.from(await response.arrayBuffer()).toString();
    assert.deepEqual([response.status, text], [status, body ?? text], `${method} ${path}`);
  }
});

test("the singleton's work moves on when its holder is paused, and never moves back", async (t) => {
  const { node, sidecar } = await clusterFor(t);
  const start = () => startApp(t, node, [join(ROOT, "examples/singleton/worker.mjs"), "900"]);
  const paused = start();
  await paused.printed(/^wrote/);
  paused.child.kill("SIGSTOP");
  const printedBefore = paused.lines.length;
  await start().printed(/^wrote/);
  paused.child.kill("SIGCONT");
  await eventually("the old holder to stop", () =>
    paused.lines.slice(printedBefore).includes("waiting for the lock"),
  );
  const tokens = (await collect(sidecar.entries({ follow: false }))).map(
    (entry) => entry.command.report,
  );
  assert.ok(new Set(tokens).size >= 2);
  assert.deepEqual(
    tokens,
    tokens.toSorted((a, b) => a - b),
  );
});
