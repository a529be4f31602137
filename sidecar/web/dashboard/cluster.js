// Draws the members around a ring, and each majority that a decision needs.

import { html, nameOf, show, svg } from "./dom.js";

const WIDTH = 340;
const HEIGHT = 230;

/**
 * What to call a member. With no leader, what the last one said of the others is out of date.
 * @param {object} member
 * @param {object} status
 * @returns {string}
 */
export function stateOf(member, status) {
  if (member.id === status.id) return status.role;
  if (status.leader === null) return "unknown";
  return member.alive ? member.role : "down";
}

/**
 * Members in an order that does not change with their roles.
 * @param {object} status
 */
export const membersOf = (status) =>
  status.members.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }) || a.id.localeCompare(b.id));

/** @param {object} status */
function place(status) {
  const members = membersOf(status);
  const start = members.length === 2 ? Math.PI : -Math.PI / 2;
  const spread = members.length > 1 ? 1 : 0;
  const points = members.map((member, position) => {
    const angle = start + (2 * Math.PI * position) / members.length;
    return { member, state: stateOf(member, status), x: spread * 118 * Math.cos(angle), y: spread * 80 * Math.sin(angle) };
  });
  const heights = points.map((point) => point.y);
  const middle = (Math.min(...heights) + Math.max(...heights)) / 2;
  return points.map((point) => ({ ...point, x: point.x + WIDTH / 2, y: point.y - middle + HEIGHT / 2 }));
}

/**
 * A host name is known by its first label; what still does not fit is cut.
 * @param {string} name
 */
function shorten(name) {
  const letters = [...(name.match(/^[a-z][\w-]*(?=\.)/i)?.[0] ?? name)];
  return letters.length > 8 ? `${letters.slice(0, 3).join("")}…${letters.slice(-3).join("")}` : letters.join("");
}

/** @param {object} status */
function ring(status) {
  const points = place(status);
  const leader = points.find((point) => point.state === "leader");
  const scale = Math.min(1, 6 / points.length);
  const links = points
    .filter((point) => leader && point !== leader)
    .map(({ x, y, state }) => svg("line", { class: `link ${state}`, x1: leader.x, y1: leader.y, x2: x, y2: y }));
  const nodes = points.map(({ member, state, x, y }) => {
    const label = shorten(member.name);
    return svg(
      "g",
      { class: `node ${state}`, transform: `translate(${x} ${y}) scale(${scale})` },
      svg("title", {}, `${member.name}, ${member.address}`),
      member.id === status.id && svg("circle", { class: "self", r: 36 }),
      svg("circle", { class: "disc", r: 31 }),
      svg("text", { class: label.length > 3 ? "long" : "short", y: 1 }, label),
      svg("text", { class: "state", y: 14 }, state),
    );
  });
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The members and their roles" }, ...links, ...nodes);
}

/**
 * @param {string} title
 * @param {object[]} voters
 * @param {object} status
 */
function quorum(title, voters, status) {
  const states = voters.map((voter) => stateOf(voter, status));
  const up = states.filter((state) => state !== "down").length;
  const needed = `${Math.floor(voters.length / 2) + 1} needed`;
  return html(
    "div",
    "quorum",
    html("span", "title", title),
    html("span", "names", ...voters.map((voter, position) => html("span", `chip ${states[position]}`, nameOf(voter.name)))),
    html("span", "tally", status.leader === null ? needed : `${up} up, ${needed}`),
  );
}

/** @param {object} status */
export function showCluster(status) {
  if (status.members.length === 0) {
    show("ring", html("p", "empty", "No members yet."));
    show("quorums");
    return;
  }
  const members = membersOf(status);
  show("ring", ring(status));
  show(
    "quorums",
    status.joint && quorum("Old voters", members.filter((member) => member.outgoing), status),
    quorum(status.joint ? "New voters" : "Voters", members.filter((member) => member.voter), status),
    status.joint && html("p", "note", "Every decision needs both majorities."),
  );
}
