// Rates and latencies since the page was opened, from the differences between polls.

import { html, show, svg } from "./dom.js";
import { compact, duration } from "./format.js";

const SHORTEST_WINDOW_MS = 15_000;
const LONGEST_WINDOW_MS = 120_000;
const WIDTH = 600;
const HEIGHT = 100;

/**
 * @typedef {{count: number, seconds: number, bounds: number[], counts: number[]}} Histogram
 * @typedef {{mean: number, p99: number} | null} Latency null if nothing happened
 * @typedef {{time: number, commands: number, reads: number, commit: Latency, sync: Latency, newTerm: number | null}} Sample
 * @typedef {{ticks: number[], height: (value: number) => number, format: (value: number) => string}} Scale height is from 0 to 1
 * @typedef {{label: string, value: (sample: Sample) => number | undefined}} Series
 */

/** @type {Sample[]} */
let samples = [];
let previous = null;

/**
 * The 99th percentile is given as the upper bound of its bucket, so it errs on the slow side.
 * @param {Histogram} before
 * @param {Histogram} after
 * @returns {Latency}
 */
function latencyBetween(before, after) {
  const total = after.count - before.count;
  if (total <= 0) return null;
  const mean = (after.seconds - before.seconds) / total;
  const bucket = after.counts.findIndex((count, position) => count - before.counts[position] >= 0.99 * total);
  return { mean, p99: Math.max(mean, after.bounds.at(bucket)) };
}

/**
 * @param {object} status
 * @param {{commit: Histogram, sync: Histogram}} latency
 */
function record(status, latency) {
  const { commands, reads } = status.counters;
  const now = { time: performance.now(), commands, reads, term: status.term, ...latency };
  const before = previous;
  previous = now;
  // Counters that fell belong to a daemon that has restarted.
  if (!before || commands < before.commands || reads < before.reads || now.sync.count < before.sync.count) return;
  const seconds = (now.time - before.time) / 1000;
  samples = samples.filter((sample) => sample.time > now.time - LONGEST_WINDOW_MS);
  samples.push({
    time: now.time,
    commands: (commands - before.commands) / seconds,
    reads: (reads - before.reads) / seconds,
    commit: latencyBetween(before.commit, now.commit),
    sync: latencyBetween(before.sync, now.sync),
    newTerm: now.term === before.term ? null : now.term,
  });
}

/**
 * @param {number[]} values
 * @returns {Scale}
 */
function rateScale(values) {
  const highest = Math.max(10, ...values);
  const power = 10 ** Math.floor(Math.log10(highest));
  const top = power * ([1, 2, 4, 6, 8].find((step) => step * power >= highest) ?? 10);
  return { ticks: [top, top / 2, 0], height: (value) => value / top, format: compact };
}

/**
 * Logarithmic, so that one slow election does not flatten the usual times.
 * @param {number[]} values
 * @returns {Scale}
 */
function latencyScale(values) {
  const exponents = values.filter((value) => value > 0).map(Math.log10);
  const bottom = Math.floor(Math.min(-3, ...exponents));
  const top = Math.ceil(Math.max(-2, ...exponents));
  return {
    ticks: Array.from({ length: top - bottom + 1 }, (_, position) => 10 ** (top - position)),
    height: (value) => Math.max(0, (Math.log10(value) - bottom) / (top - bottom)),
    format: duration,
  };
}

/**
 * Splits a series where it has no value, so that no line is drawn over a silence.
 * @param {Series} series
 * @returns {Sample[][]}
 */
function runsOf(series) {
  const runs = [[]];
  for (const sample of samples) {
    if (series.value(sample) === undefined) runs.push([]);
    else runs.at(-1).push(sample);
  }
  return runs.filter((run) => run.length > 0);
}

/**
 * @param {string} id
 * @param {string} title
 * @param {(values: number[]) => Scale} scaleFor
 * @param {[Series, Series]} both
 */
function plot(id, title, scaleFor, both) {
  const end = previous.time;
  const span = Math.max(SHORTEST_WINDOW_MS, end - (samples[0]?.time ?? end));
  const { ticks, height, format } = scaleFor(both.flatMap((series) => samples.flatMap((sample) => series.value(sample) ?? [])));
  const y = (/** @type {number} */ value) => HEIGHT * (1 - height(value));
  const x = (/** @type {Sample} */ sample) => WIDTH * (1 - (end - sample.time) / span);

  const draw = (/** @type {Series} */ series, /** @type {string} */ kind) =>
    runsOf(series).flatMap((run) => {
      const points = run.map((sample) => `${x(sample)},${y(series.value(sample))}`).join(" ");
      return [
        kind === "first" && svg("path", { class: "area", d: `M${x(run[0])},${HEIGHT} ${points} V${HEIGHT}z` }),
        svg("path", { class: `line ${kind}`, d: `M${points} h0` }), // h0 makes a lone point a dot
      ];
    });
  const latest = (/** @type {Series} */ series, /** @type {string} */ kind) => {
    const value = samples.length > 0 ? series.value(samples.at(-1)) : undefined;
    return html("span", `reading ${kind}`, html("b", "", value === undefined ? "–" : format(value)), series.label);
  };
  const terms = samples.filter((sample) => sample.newTerm !== null);
  const canvas = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path", { class: "grid", d: ticks.map((tick) => `M0,${y(tick)} H${WIDTH}`).join(" ") }),
    ...draw(both[1], "second"),
    ...draw(both[0], "first"),
    ...terms.map((sample) => svg("path", { class: "term", d: `M${x(sample)},0 V${HEIGHT}` })),
  );
  show(
    id,
    html("h2", "", title, terms.length > 0 && html("small", "term", "new term")),
    html("div", "readings", latest(both[0], "first"), latest(both[1], "second")),
    html("div", "canvas", html("div", "scale", ...ticks.map((value) => html("span", "", format(value)))), canvas),
    html("div", "times", html("span", "", `${Math.round(span / 1000)} s ago`), html("span", "", "now")),
  );
}

/**
 * @param {object} status
 * @param {{commit: Histogram, sync: Histogram}} latency
 */
export function showPlots(status, latency) {
  record(status, latency);
  plot("rate", "Rate", rateScale, [
    { label: "commands/s", value: (sample) => sample.commands },
    { label: "reads/s", value: (sample) => sample.reads },
  ]);
  for (const [id, title] of [["commit", "Commit latency"], ["sync", "Disk sync"]]) {
    plot(id, title, latencyScale, [
      { label: "mean", value: (sample) => sample[id]?.mean },
      { label: "p99", value: (sample) => sample[id]?.p99 },
    ]);
  }
}
