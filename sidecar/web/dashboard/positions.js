// One bar for each member and each local app, on a shared axis of log indexes.

import { membersOf, stateOf } from "./cluster.js";
import { chip, html, nameOf, show, svg } from "./dom.js";
import { bytes, count } from "./format.js";

const PATHS = { cold: "fed from disk", snapshot: "fed from a snapshot" };
const MAX_APPS = 8;

/**
 * @typedef {{name: string, detail: string, state: string, index: number | null, lag: number, note: string}} Position
 * @typedef {{start: number, end: number, commit: number, snapshot: number}} Axis
 */

/**
 * @param {Position} position
 * @param {Axis} axis
 */
function row({ name, detail, state, index, lag, note }, axis) {
  const percent = (/** @type {number} */ at) => `${(100 * Math.max(0, at - axis.start)) / Math.max(1, axis.end - axis.start)}%`;
  const bar = svg(
    "svg",
    { class: "bar", "aria-hidden": "true" },
    svg("rect", { class: "track", width: "100%", height: "100%" }),
    svg("rect", { class: "held", width: percent(index ?? 0), height: "100%" }),
    svg("rect", { class: "committed", width: percent(Math.min(index ?? 0, axis.commit)), height: "100%" }),
    axis.snapshot > axis.start && svg("rect", { class: "snapshot", x: percent(axis.snapshot), width: 2, height: "100%" }),
  );
  const who = html("div", "who", nameOf(name), html("small", "", detail));
  who.title = name;
  const behind = lag > 0 ? `${count(lag)} behind` : "";
  return html(
    "div",
    `position ${state}`,
    who,
    chip(state, state),
    html("div", "reach", bar, note && html("small", "", note)),
    html("div", "index", index === null ? "–" : count(index), html("small", "", index === null ? "not heard from" : behind)),
  );
}

/**
 * @param {object} member
 * @param {object} status
 * @returns {Position}
 */
function memberPosition(member, status) {
  const state = stateOf(member, status);
  return {
    name: member.name,
    detail: [member.address, member.id === status.id && "this node"].filter(Boolean).join(" · "),
    state,
    // A new leader counts 0 for a member until it answers, whatever that member holds.
    index: member.alive || member.match > 0 ? member.match : null,
    lag: member.lag,
    note: [member.alive && PATHS[member.path], member.reason].filter(Boolean).join(" · "),
  };
}

/**
 * @param {object} subscriber
 * @returns {Position}
 */
const appPosition = (subscriber) => ({
  name: subscriber.name || "(no name)",
  detail: "",
  state: subscriber.replica ? "replica" : "reader",
  index: subscriber.applied,
  lag: subscriber.lag,
  note: PATHS[subscriber.path] ?? "",
});

/**
 * With more apps than fit, those furthest behind are the ones to see.
 * @param {object[]} subscribers
 */
const appsToShow = (subscribers) =>
  subscribers
    .toSorted((a, b) => b.lag - a.lag)
    .slice(0, MAX_APPS)
    .sort((a, b) => b.replica - a.replica || a.name.localeCompare(b.name));

/** @param {object} status */
export function showPositions(status) {
  const members = membersOf(status).map((member) => memberPosition(member, status));
  const apps = appsToShow(status.subscribers).map(appPosition);
  const indexes = [...members, ...apps].flatMap((position) => position.index ?? []);
  const axis = {
    start: Math.min(Math.max(0, status.first_index - 1), ...indexes),
    end: Math.max(status.last_index, ...indexes),
    commit: status.commit,
    snapshot: status.snapshot_index,
  };
  const snapshot = axis.snapshot > 0 ? `snapshot at ${count(axis.snapshot)}, ${bytes(status.snapshot_bytes)}` : "no snapshot";
  show("log-facts", `log ${bytes(status.log_bytes)} · ${snapshot} · ${bytes(status.free_bytes)} free`);
  const hidden = status.subscribers.length - apps.length;
  show(
    "positions",
    html("div", "axis", html("div", "", html("span", "", count(axis.start)), html("span", "", count(axis.end)))),
    ...members.map((position) => row(position, axis)),
    html("h3", "", "Apps on this node"),
    ...apps.map((position) => row(position, axis)),
    apps.length === 0 && html("p", "note", "None is subscribed."),
    hidden > 0 && html("p", "note", `And ${count(hidden)} more, none further behind.`),
  );
}
