// Lists recent elections, and steps through one of them vote by vote.

import { byId, chip, html, nameOf, show } from "./dom.js";
import { clock, count, plural } from "./format.js";

/** Newest first. @type {object[]} */
let elections = [];
/** The election that the user chose; until then the panel follows the newest. @type {object | null} */
let chosen = null;
/** How many of its votes are shown. */
let step = Infinity;

const keyOf = (/** @type {object} */ election) =>
  JSON.stringify([election.term, election.pre_vote, election.candidate, election.time]);

// A chosen election stays on show even once the daemon has dropped it from its list.
const current = () => (chosen ? (elections.find((election) => keyOf(election) === keyOf(chosen)) ?? chosen) : elections[0]);

const kindOf = (/** @type {object} */ election) => (election.pre_vote ? "pre-vote" : "vote");

const describeLog = (/** @type {object} */ log) =>
  `term ${count(log.term)}, index ${count(log.index)} (partition ${count(log.partition)}, entry ${count(log.count)})`;

/** @param {object} election */
function listItem(election) {
  const item = html(
    "button",
    "",
    html("b", "", `Term ${count(election.term)}`),
    html("span", "who", `${kindOf(election)} for `, nameOf(election.candidate)),
    html("time", "", clock(election.time)),
    chip(election.outcome, election.outcome),
  );
  item.dataset.key = keyOf(election);
  item.ariaPressed = String(item.dataset.key === keyOf(current()));
  return item;
}

/** @param {object} vote */
const voteRow = (vote) =>
  html(
    "li",
    "",
    chip(vote.granted ? "yes" : "no", vote.granted ? "won" : "lost"),
    nameOf(vote.voter),
    html("span", "reason", vote.reason),
    html("small", "", describeLog(vote.log)),
  );

/**
 * @param {object} election
 * @param {object[]} votes those shown so far
 */
function tally(election, votes) {
  if (election.outcome === "unknown") return html("p", "note", "Only the candidate saw every vote: open its page for the rest.");
  const granted = votes.filter((vote) => vote.granted).length;
  const seats = Array.from({ length: Math.max(election.voters, votes.length) }, (_, position) => {
    const vote = votes[position];
    return html("i", vote ? (vote.granted ? "won" : "lost") : "");
  });
  return html("p", "tally", ...seats, `${granted} of ${plural(election.voters, "voter")} in favour`);
}

function draw() {
  const election = current();
  byId("election").hidden = !election;
  if (!election) {
    show("election-list", html("p", "note", "None since this daemon started."));
    return;
  }
  const focused = document.activeElement?.dataset.key;
  show("election-list", ...elections.map(listItem));
  if (focused) [...byId("election-list").children].find((item) => item.dataset.key === focused)?.focus({ preventScroll: true });

  const votes = election.votes.slice(0, step);
  const finished = votes.length === election.votes.length;
  show(
    "election-head",
    html(
      "h3",
      "",
      "Candidate ",
      nameOf(election.candidate),
      ` asks for ${kindOf(election)}s in term ${count(election.term)} `,
      finished && chip(election.outcome, election.outcome),
    ),
    election.cause && html("p", "", `Why: ${election.cause}`),
    html("p", "", `Its log ends at ${describeLog(election.log)}`),
  );
  show("step", `vote ${votes.length} of ${election.votes.length}`);
  byId("step-back").disabled = votes.length === 0;
  byId("step-forward").disabled = finished;
  show("votes", tally(election, votes), html("ol", "", ...votes.map(voteRow)));
}

/** @param {number} by */
function move(by) {
  chosen = current();
  step = Math.min(step, chosen.votes.length) + by;
  draw();
}

byId("step-back").addEventListener("click", () => move(-1));
byId("step-forward").addEventListener("click", () => move(1));
byId("election-list").addEventListener("click", (event) => {
  const key = event.target.closest("button")?.dataset.key;
  if (!key) return;
  chosen = elections.find((election) => keyOf(election) === key);
  step = Infinity;
  draw();
});

/** @param {object[]} oldestFirst */
export function showElections(oldestFirst) {
  elections = oldestFirst.toReversed();
  draw();
}
