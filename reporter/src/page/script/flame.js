// A flame graph with its root at the top. Only frames that are wide enough to see become elements.

import { element, searchBox, section } from "./dom.js";
import { percent } from "./units.js";

/** @import { Format, Frame } from "./types" */

const FRAME_HEIGHT = 19;
const NARROWEST_FRAME = 0.002;
const MOST_LEVELS = 150;
const MOST_ANCESTORS = 12;
const FLAME_HELP = "Click a frame or press Enter to zoom. The arrow keys move, and Escape zooms out.";

/** @param {string} title */
export function flameGraph(title) {
  /** @type {{root: Frame, zoomed: Frame, format: Format} | null} */
  let state = null;
  /** @type {Map<Frame, HTMLElement>} */
  const boxes = new Map();
  let exactName = "";
  const search = searchBox("Search frames", () => {
    exactName = "";
    mark();
  });
  const found = element("output");
  const reset = element("button", { onclick: () => state && zoom(state.root) }, "Zoom out");
  const status = element("p", { className: "status" }, FLAME_HELP);
  const graph = element("div", { className: "flame" });

  /** @param {Frame} frame */
  function describe(frame) {
    if (!state) return "";
    const { format, root } = state;
    const parts = [`${format(frame.total)} (${percent(frame.total, root.total)})`, `${format(frame.own)} self`];
    if (frame.change)
      parts.push(`${format(Math.abs(frame.change))} ${frame.change > 0 ? "more" : "less"} than the base`);
    return `${parts.join(", ")}: ${frame.name}${frame.place && ` in ${frame.place}`}`;
  }

  /**
   * @param {Frame} frame
   * @param {number} level
   * @param {number} left
   * @param {number} width
   */
  function place(frame, level, left, width) {
    const tell = () => status.replaceChildren(describe(frame));
    const box = element("button", { className: frame.kind, tabIndex: -1, onfocus: tell, onmouseenter: tell });
    box.append(width > 0.025 ? frame.name : "");
    box.ariaLabel = describe(frame);
    box.onclick = () => zoom(frame);
    box.onkeydown = (event) => move(frame, event);
    box.style.cssText = `top:${level * FRAME_HEIGHT}px;left:${100 * left}%;width:${100 * width}%`;
    box.style.setProperty(
      "--shade",
      String([...frame.name.slice(-24)].reduce((sum, c) => sum + c.charCodeAt(0), 0) % 8),
    );
    boxes.set(frame, box);
    return box;
  }

  function draw() {
    if (!state) return;
    const { zoomed, root } = state;
    boxes.clear();
    /** @type {Frame[]} */
    const above = [];
    for (let frame = zoomed.parent; frame && above.length < MOST_ANCESTORS; frame = frame.parent) above.unshift(frame);
    for (const [level, frame] of above.entries()) place(frame, level, 0, 1).classList.add("above");
    let level = above.length;
    let row = zoomed.total > 0 ? [{ frame: zoomed, left: 0 }] : [];
    for (; row.length > 0 && level < MOST_LEVELS; level++) {
      row = row.flatMap(({ frame, left }) => {
        place(frame, level, left, frame.total / zoomed.total);
        const wide = frame.children.filter((child) => child.total >= NARROWEST_FRAME * zoomed.total);
        let next = left;
        return wide
          .sort((a, b) => b.total - a.total)
          .map((child) => {
            next += child.total / zoomed.total;
            return { frame: child, left: next - child.total / zoomed.total };
          });
      });
    }
    const entry = boxes.get(zoomed);
    if (entry) entry.tabIndex = 0;
    graph.replaceChildren(...boxes.values());
    graph.style.height = `${level * FRAME_HEIGHT}px`;
    status.textContent = row.length > 0 ? "The stacks go deeper; zoom in on a low frame to follow them." : FLAME_HELP;
    if (root.total === 0) status.textContent = "No sample fell here.";
    reset.disabled = zoomed === root;
    mark();
  }

  function mark() {
    const wanted = search.value.toLowerCase();
    /** @param {Frame} frame */
    const matches = (frame) =>
      exactName ? frame.name === exactName : wanted !== "" && frame.name.toLowerCase().includes(wanted);
    for (const [frame, box] of boxes) box.classList.toggle("found", matches(frame));
    let sum = 0;
    const waiting = state && wanted ? [state.root] : [];
    for (let frame = waiting.pop(); frame; frame = waiting.pop()) {
      if (matches(frame)) sum += frame.total;
      else for (const child of frame.children) waiting.push(child);
    }
    found.value = state && wanted ? `${state.format(sum)} (${percent(sum, state.root.total)}) found` : "";
  }

  /** @param {Frame} frame */
  function zoom(frame) {
    if (state) state.zoomed = frame;
    draw();
    boxes.get(frame)?.focus();
  }

  /**
   * @param {Frame} frame
   * @param {KeyboardEvent} event
   */
  function move(frame, event) {
    // The boxes are in order of level, and from left to right within one.
    const all = [...boxes.keys()];
    const level = all.filter((other) => boxes.get(other)?.style.top === boxes.get(frame)?.style.top);
    /** @type {Record<string, Frame | null | undefined>} */
    const targets = {
      ArrowUp: frame.parent,
      ArrowDown: all.find((other) => other.parent === frame),
      ArrowLeft: level[level.indexOf(frame) - 1],
      ArrowRight: level[level.indexOf(frame) + 1],
    };
    if (event.key === "Escape" && state) zoom(state.root);
    if (!(event.key in targets)) return;
    event.preventDefault();
    boxes.get(targets[event.key] ?? frame)?.focus();
  }

  const whole = section(title, found, search, reset);
  whole.append(status, element("div", { className: "scroller tall" }, graph));
  return {
    element: whole,
    /**
     * @param {Frame} root
     * @param {Format} format
     */
    show(root, format) {
      state = { root, zoomed: root, format };
      draw();
    },
    /** @param {string} name */
    find(name) {
      search.value = exactName = name;
      mark();
      whole.scrollIntoView();
    },
  };
}
