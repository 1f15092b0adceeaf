// Figures as text. All that stand together share one unit.

/** @import { Format } from "./types" */

/** @type {Format} */
export const formatCount = (count) => Math.round(count).toLocaleString("en-US");

/**
 * @param {number} largest The largest time to be shown.
 * @param {number} perSecond How many of the times' unit make a second.
 * @returns {Format}
 */
export function timeFormat(largest, perSecond = 1e6) {
  /** @type {[number, string][]} */
  const units = [
    [1, "s"],
    [1e-3, "ms"],
    [1e-6, "µs"],
  ];
  const [size, name] = units.find(([size]) => largest / perSecond >= 10 * size) ?? [1e-9, "ns"];
  const digits = largest / perSecond / size < 100 ? 2 : 1;
  return (time) => `${(time / perSecond / size).toFixed(digits)} ${name}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * Round numbers for an axis, about `count` of them.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 */
export function ticks(low, high, count) {
  const least = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= least) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}
