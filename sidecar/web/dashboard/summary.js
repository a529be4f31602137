// The header, the footer, and the verdict: one line that says whether anything is wrong.

import { byId, chip, html, nameOf, show } from "./dom.js";
import { clock, count, plural } from "./format.js";

/** @typedef {{level: "good" | "warning" | "bad", title: string, detail: import("./dom.js").Child[]}} Verdict */

const MARKS = { good: "✓", warning: "!", bad: "✕" };

/**
 * @param {object} status
 * @returns {Verdict}
 */
function judge(status) {
  if (status.role === "joining") {
    return { level: "warning", title: "Joining", detail: ["This node is not a member of a cluster yet."] };
  }
  if (status.leader === null) {
    const detail = ["Until there is one, this node serves only local reads."];
    return { level: "bad", title: "No leader", detail };
  }
  const margin = status.failure_tolerance;
  const detail = [
    nameOf(status.leader),
    " leads. ",
    margin > 0 ? `Writes go on if ${plural(margin, "more voter")} ${margin === 1 ? "fails" : "fail"}.` : "Writes stop if a voter fails.",
  ];
  const down = status.members.filter((member) => !member.alive);
  if (down.length > 0) return { level: "warning", title: `${plural(down.length, "member")} down`, detail };
  if (status.joint) return { level: "warning", title: "Changing voters", detail };
  if (!status.ready) return { level: "warning", title: "Catching up", detail };
  if (status.notices.length > 0) return { level: "warning", title: "Needs a look", detail };
  return { level: "good", title: "Healthy", detail };
}

/**
 * @param {Verdict} verdict
 * @param {string[]} notices
 * @param {[string, string][]} figures
 */
function showVerdict({ level, title, detail }, notices, figures) {
  byId("verdict").className = `card ${level}`;
  const tiles = html("dl", "", ...figures.map(([label, value]) => html("div", "", html("dt", "", label), html("dd", "", value))));
  tiles.ariaLive = "off";
  show(
    "verdict",
    html("span", "mark", MARKS[level]),
    html(
      "div",
      "words",
      html("h1", "", title),
      html("p", "", ...detail),
      notices.length > 0 && html("ul", "", ...notices.map((notice) => html("li", "", notice))),
    ),
    tiles,
  );
}

/** @param {object} status */
export function showSummary(status) {
  const verdict = judge(status);
  document.body.classList.remove("stale");
  document.title = `${verdict.title} · ${status.node} · raftsidecar`;
  show(
    "identity",
    html("span", "", "node ", nameOf(status.node)),
    chip(status.role, status.role),
    status.cluster !== null && html("span", "", "cluster ", html("code", "", status.cluster)),
    html("span", "", status.version),
  );
  showVerdict(verdict, status.notices, [
    ["Term", count(status.term)],
    ["Commit", count(status.commit)],
    ["Can lose", status.leader === null ? "–" : count(status.failure_tolerance)],
  ]);
  const tables = [
    plural(status.connections, "connection"),
    plural(status.sessions, "session"),
    plural(status.keys, "key"),
    plural(status.locks, "lock"),
  ];
  show("tables", tables.join(" · "));
}

/**
 * Greys out the last answer, so that it is not taken for the present.
 * @param {string} cause
 * @param {number | null} lastAnswerAt
 */
export function showUnreachable(cause, lastAnswerAt) {
  document.body.classList.add("stale");
  document.title = "No answer · raftsidecar";
  const age = lastAnswerAt === null ? "" : `The panels show it as it was at ${clock(lastAnswerAt)}. `;
  showVerdict({ level: "bad", title: "This node does not answer", detail: [age, "The others may be fine."] }, [cause], []);
}
