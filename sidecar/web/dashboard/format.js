// Numbers as people read them.

const whole = new Intl.NumberFormat("en-US");
const brief = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = (/** @type {number} */ value) => Number(value.toPrecision(3));

export const count = (/** @type {number} */ value) => whole.format(value);

export const compact = (/** @type {number} */ value) => brief.format(value);

export const plural = (/** @type {number} */ value, /** @type {string} */ noun) =>
  `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const clock = (/** @type {number} */ unixMs) => new Date(unixMs).toLocaleTimeString("en-GB");

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${threeDigits(value / 1024 ** power)} ${units[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0";
  if (seconds < 1e-3) return `${threeDigits(seconds * 1e6)} µs`;
  return seconds < 1 ? `${threeDigits(seconds * 1e3)} ms` : `${threeDigits(seconds)} s`;
}
