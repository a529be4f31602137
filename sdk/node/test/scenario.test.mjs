import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { clusterFor, SDK, SMALL_LOG, startApp } from "./support/common.mjs";

const APP = join(SDK, "test/support/counter-app.mjs");

test("100,000 concurrent increments count exactly, through kills, restarts and snapshots", async (t) => {
  const { cluster } = await clusterFor(t, 3, SMALL_LOG);
  const apps = cluster.nodes.map((node) => startApp(t, node, [APP]));
  let steps = 0;
  const send = async (app, increments) => {
    const step = ++steps;
    app.child.stdin.write(`${step} ${increments}\n`);
    await app.printed(new RegExp(`^${step} sent$`));
    return async () => (await app.printed(new RegExp(`^${step} done (.*)$`)))[1];
  };
  const finish = async (app) => (await send(app, 0))();
  await Promise.all(apps.map(finish));

  // Each round makes 20,000, and takes daemons down while they are in flight.
  for (let round = 0; round < 5; round++) {
    const leader = await cluster.leader();
    const follower = cluster.nodes.find((node) => node !== leader);
    const victims = [[leader], [follower], cluster.nodes, [leader], [leader, follower]][round];
    await Promise.all(apps.map((app) => send(app, 4000)));
    await Promise.all(victims.map((node) => (round === 3 ? node.stop() : node.kill())));
    const beside = cluster.nodes.map((node) => !victims.includes(node));
    const survivor = apps[Math.max(beside.indexOf(true), 0)];
    const finished = await send(survivor, 8000);
    // With a majority left, the log is compacted past the node that is down.
    if (victims.length === 1) await finished();
    await Promise.all(victims.map((node) => node.start()));

    // An app is killed only with nothing in flight, since nobody would make its calls again.
    const restarted = round % 3;
    await finish(apps[restarted]);
    await apps[restarted].kill();
    apps[restarted] = startApp(t, cluster.nodes[restarted], [APP]);
  }

  await Promise.all(apps.map(finish));
  assert.deepEqual(await Promise.all(apps.map(finish)), ["100000 0", "100000 0", "100000 0"]);
  const statuses = await Promise.all(cluster.nodes.map((node) => node.status()));
  assert.ok(statuses.every((status) => status.snapshot_index > 0));
  assert.ok(statuses.some((status) => status.counters.restores > 0));
});
