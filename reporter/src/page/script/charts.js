// The page of a comparison: for each subject, a plot of its runs and a differential flame graph.

import { element, legend } from "./dom.js";
import { flameGraph } from "./flame.js";
import { addUpTotals, newFrame } from "./stacks.js";
import { formatCount, ticks, timeFormat } from "./units.js";

/** @import { Chart, Format, Frame } from "./types" */

const SIDES = ["base", "new"];
const PLOT = { width: 1000, height: 200, left: 84, top: 10, bottom: 26 };

/**
 * @param {Chart[]} charts
 * @param {HTMLElement} main
 */
export function showCharts(charts, main) {
  for (const chart of charts) {
    const details = element("details", {}, element("summary", {}, element("h2", {}, chart.title)));
    const fill = () => {
      if (details.children.length === 1) details.append(...contents(chart));
    };
    details.ontoggle = fill;
    details.open = chart.isNotable || charts.length === 1;
    if (details.open) fill();
    main.append(details);
  }
}

/** @param {Chart} chart */
function contents(chart) {
  const largest = chart.runs.flat().reduce((a, b) => Math.max(a, b), 0);
  const format = chart.event ? formatCount : timeFormat(largest, 1e9);
  /** @type {Frame[]} */
  const frames = [];
  for (const [parent, name, own, change] of chart.frames) {
    const kind = change > 0 ? "worse" : change < 0 ? "better" : "same";
    frames.push(Object.assign(newFrame(name, "", kind, parent === null ? null : frames[parent]), { own, change }));
  }
  addUpTotals(frames);
  const sides = SIDES.filter((_, side) => chart.runs[side].length > 0);
  const flame = flameGraph(sides.length > 1 ? "What changed" : "Flame graph");
  flame.show(frames[0], format);
  if (sides.length > 1) {
    const note =
      "Red frames take more than in the base, and blue ones less. Widths are the new side's; removed code keeps its old one.";
    flame.element.append(element("p", { className: "dim" }, note));
  }
  return [legend(sides.map((side) => [side, side])), plot(chart, format), flame.element];
}

/**
 * @param {Chart} chart
 * @param {Format} format
 */
function plot({ runs, title }, format) {
  const all = runs.flat().sort((a, b) => a - b);
  const [least, most, count] = [all[0], all[all.length - 1], Math.max(runs[0].length, runs[1].length)];
  const margin = 0.1 * (most - least) + 0.005 * most || 1;
  const [low, high] = [Math.max(0, least - margin), most + margin];
  /** @param {number} run */
  const x = (run) => PLOT.left + ((run - 0.5) / count) * (PLOT.width - PLOT.left);
  /** @param {number} value */
  const y = (value) => PLOT.top + ((high - value) / (high - low)) * (PLOT.height - PLOT.top - PLOT.bottom);
  const label = `${title}: from ${format(least)} to ${format(most)}`;
  const svg = shape("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": label });
  for (const value of ticks(low, high, 5)) {
    svg.append(shape("line", { x1: PLOT.left, x2: PLOT.width, y1: y(value), y2: y(value) }));
    svg.append(shape("text", { x: PLOT.left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)));
  }
  for (const run of ticks(0.5, count + 0.4, 10).filter(Number.isInteger)) {
    svg.append(shape("text", { x: x(run), y: PLOT.height - 6, "text-anchor": "middle" }, `run ${run}`));
  }
  for (const [side, values] of runs.entries()) {
    for (const [index, value] of values.entries()) {
      const hint = shape("title", {}, `Run ${index + 1} of the ${SIDES[side]} side: ${format(value)}`);
      svg.append(shape("circle", { class: SIDES[side], cx: x(index + 1), cy: y(value), r: 4 }, hint));
    }
  }
  return svg;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}
