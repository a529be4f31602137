// Polls the node that served the page, and hands each answer to the panels.
// The shapes of status and elections are those of ipc/status.go.

import { showCluster } from "./cluster.js";
import { showElections } from "./elections.js";
import { showPlots } from "./plots.js";
import { showPositions } from "./positions.js";
import { showSummary, showUnreachable } from "./summary.js";

const POLL_MS = 500;
const TIMEOUT_MS = 4000;

/** @param {string} path */
async function get(path) {
  // fetch refuses a URL with a password in it, which a relative one would inherit.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `HTTP ${response.status}`);
}

/** @type {number | null} */
let lastAnswerAt = null;

async function poll() {
  try {
    const [status, latency, { elections }] = await Promise.all(["v1/status", "v1/latency", "v1/elections"].map(get));
    // Go writes an empty list as null.
    for (const list of ["members", "subscribers", "notices"]) status[list] ??= [];
    for (const election of elections) election.votes ??= [];
    lastAnswerAt = Date.now();
    showSummary(status);
    showCluster(status);
    showPositions(status);
    showPlots(status, latency);
    showElections(elections);
  } catch (error) {
    showUnreachable(error.message, lastAnswerAt);
  }
  setTimeout(poll, POLL_MS);
}

poll();
