// The dashboard in headless Chromium, against real daemons.
// CHROMIUM names the browser if it is not on PATH. SCREENSHOTS names a folder to save pictures in.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { startCluster, until } from "./cluster.js";

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

/** Opens a node's page. The test fails on a script error, a breach of the policy or an outside request. */
async function open(context, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  page.setDefaultTimeout(60_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => new URL(request.url()).origin !== new URL(url).origin && faults.push(request.url()));
  context.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

const verdict = (page, title) => page.getByRole("heading", { level: 1, name: title, exact: true }).waitFor();

const texts = (page, selector) => page.locator(selector).allTextContents();

async function photograph(page, name) {
  if (!process.env.SCREENSHOTS) return;
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${colorScheme}.png`), fullPage: true });
  }
}

/** Lets the plots fill, which only a picture needs. */
const pose = (page) => process.env.SCREENSHOTS && page.waitForTimeout(10_000);

async function leaderOf(nodes) {
  return until("a leader", async () => {
    const statuses = await Promise.all(nodes.map((node) => node.ask("status")));
    return nodes[statuses.findIndex((status) => status.role === "leader")];
  });
}

test("the page follows a cluster that loses its leader, then its majority, and gets both back", async (context) => {
  const { nodes } = await startCluster(context, ["a", "b", "c"]);
  const pages = new Map();
  for (const node of nodes) {
    node.load();
    pages.set(node, await open(context, node.url));
  }
  for (const page of pages.values()) {
    await verdict(page, "Healthy");
    assert.deepEqual(await texts(page, ".position:is(.leader, .follower) .name"), ["a", "b", "c"]);
    for (const plot of ["#rate", "#commit", "#sync"]) await page.locator(`${plot} .reading.first b`, { hasText: /[1-9]/ }).waitFor();
    await page.locator(".position.reader").waitFor();
  }
  await pose(pages.get(nodes[0]));
  await photograph(pages.get(nodes[0]), "healthy");

  const first = await leaderOf(nodes);
  const survivors = nodes.filter((node) => node !== first);
  await first.kill();
  const second = await leaderOf(survivors);
  const page = pages.get(second);
  await verdict(page, "1 member down");
  assert.deepEqual(await texts(page, ".position.down .name"), [first.name]);
  assert.notEqual(await page.locator(".position.down .index").evaluate((cell) => cell.firstChild.data), "0");
  assert.deepEqual(await texts(page, ".position.leader .name"), [second.name]);
  assert.match(await page.locator("#verdict").textContent(), /Writes stop if a voter fails/);
  assert.deepEqual(await texts(page, ".quorum .tally"), ["2 up, 2 needed"]);

  const { elections } = await (await fetch(`${second.url}v1/elections`)).json();
  const won = elections.findLast((election) => election.outcome === "won" && !election.pre_vote);
  await page.locator("#election-list button", { hasText: new RegExp(`^Term ${won.term}vote for ${second.name}`) }).click();
  const reasons = won.votes.map((vote) => vote.reason);
  assert.ok(reasons.length >= 2 && reasons.every(Boolean));
  await pose(page);
  await photograph(page, "leader-lost");
  for (let shown = reasons.length; shown > 0; shown--) {
    assert.deepEqual(await texts(page, "#votes .reason"), reasons.slice(0, shown));
    await page.getByLabel("Previous vote").click();
  }
  assert.ok(await page.getByLabel("Previous vote").isDisabled());
  await page.getByLabel("Next vote").click();
  assert.deepEqual(await texts(page, "#votes .name"), [won.votes[0].voter]);

  const third = survivors.find((node) => node !== second);
  await third.kill();
  await verdict(pages.get(third), "This node does not answer");
  await verdict(page, "No leader");
  await photograph(pages.get(third), "unreachable");
  await photograph(page, "no-leader");

  first.start();
  third.start();
  for (const each of pages.values()) await verdict(each, "Healthy");
});

test("the page opens with a token, keeps names as text, and draws both halves of a joint configuration", async (context) => {
  const markup = '<img src=x onerror="document.title=1">&amp;';
  const { nodes, token } = await startCluster(context, [markup], { withToken: true });
  assert.equal((await fetch(nodes[0].url)).status, 401);
  const page = await open(context, nodes[0].url, { httpCredentials: { username: "anyone", password: token } });
  await verdict(page, "Healthy");
  assert.deepEqual(await texts(page, "#identity .name, #verdict .name, .position .name"), [markup, markup, markup]);

  // A real joint configuration lasts a few milliseconds, so this one is edited into a real answer.
  const status = await nodes[0].ask("status");
  const [self] = status.members;
  const member = (name, changes) => ({ ...self, name, id: name, address: "127.0.0.1:7380", role: "follower", ...changes });
  Object.assign(status, {
    joint: true,
    notices: [markup],
    subscribers: [{ name: markup, replica: true, applied: 0, lag: status.commit, path: "cold" }],
    members: [
      { ...self, outgoing: true },
      member("both", { outgoing: true }),
      member("leaving", { voter: false, outgoing: true, alive: false, match: 0, lag: status.commit, reason: markup }),
      member("new"),
      member("standby.with.a.long.host.name.example", { voter: false, role: "learner", path: "snapshot" }),
    ],
  });
  await page.route("**/v1/status", (route) => route.fulfill({ json: status }));
  await page.getByText("Every decision needs both majorities").waitFor();
  assert.deepEqual(await texts(page, ".quorum:has-text('Old voters') .name"), [markup, "both", "leaving"]);
  assert.deepEqual(await texts(page, ".quorum:has-text('New voters') .name"), [markup, "both", "new"]);
  assert.deepEqual(await texts(page, ".quorum .tally"), ["2 up, 2 needed", "3 up, 2 needed"]);
  assert.deepEqual(await texts(page, "#verdict li, .position.down .reach small, .position.replica .name"), [markup, markup, markup]);
  assert.equal(await page.locator("img").count(), 1, "only the logo");
  await photograph(page, "joint");

  await page.setViewportSize({ width: 375, height: 800 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, "it fits a phone");
  await photograph(page, "phone");
});
