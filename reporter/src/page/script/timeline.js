// Draws the busy cores and the bands on a canvas, and lets the user zoom and choose.

import { element, legend, section } from "./dom.js";
import { bands, mainPrograms } from "./lanes.js";
import { ticks } from "./units.js";

/** @import { Bar, Choice, ProfileData } from "./types" */

const GUTTER = 92;
const AXIS_HEIGHT = 22;
const LOAD_HEIGHT = 48;
const BAND_GAP = 10;
const LANE_HEIGHT = 19;
const TALLEST_BAND = 320;
const TIMELINE_HELP =
  "Drag to zoom, or press + and -. The arrow keys move, and Escape zooms out. Click a bar to choose it.";

/**
 * @param {ProfileData} data
 * @param {(choice: Partial<Choice>) => void} choose
 */
export function timeline(data, choose) {
  const { span, load, cpuCount } = data.timeline;
  let bottom = AXIS_HEIGHT + (load.length > 0 ? LOAD_HEIGHT + BAND_GAP : 0);
  const placed = bands(data).map((band) => {
    const [top, height] = [bottom, Math.min(LANE_HEIGHT, TALLEST_BAND / band.lanes)];
    bottom += band.lanes * height + BAND_GAP;
    return { ...band, top, height };
  });
  let [from, to] = span;
  /** @type {Choice} */
  let chosen = { command: -1, test: -1 };
  /** @type {[number, number] | null} */
  let drag = null;
  const canvas = element("canvas", { tabIndex: 0, role: "img", ariaLabel: `Timeline. ${TIMELINE_HELP}` });
  canvas.style.height = `${bottom}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const status = element("p", { className: "status" }, TIMELINE_HELP);
  const reset = element("button", { onclick: () => view(...span) }, "Zoom out");

  /** @param {number} time */
  const xOf = (time) => GUTTER + ((time - from) / (to - from)) * (canvas.clientWidth - GUTTER);
  /** @param {number} x */
  const timeAt = (x) => from + ((x - GUTTER) / (canvas.clientWidth - GUTTER)) * (to - from);

  /** @param {number} x */
  function coresAt(x) {
    const [first, next] = [x, x + 1].map((edge) => ((timeAt(edge) - span[0]) / (span[1] - span[0])) * load.length);
    const parts = load.slice(Math.floor(first), Math.ceil(next));
    return parts.reduce((sum, part) => sum + part, 0) / 100 / Math.max(1, parts.length);
  }

  function draw() {
    const [width, style] = [canvas.clientWidth, getComputedStyle(canvas)];
    /** @type {Record<string, string>} */
    const colours = {};
    /** @param {string} name */
    const use = (name, alpha = 1) => {
      colours[name] ??= style.getPropertyValue(`--${name}`);
      [pen.fillStyle, pen.globalAlpha] = [colours[name], alpha];
    };
    [canvas.width, canvas.height] = [width * devicePixelRatio, bottom * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    [pen.font, pen.textBaseline] = [`12px ${style.fontFamily}`, "middle"];
    const [size, unit] = to - from > 2e6 ? [1e6, "s"] : [1e3, "ms"];
    for (const time of ticks(from - span[0], to - span[0], width / 130)) {
      use("line");
      pen.fillRect(Math.round(xOf(time + span[0])), 4, 1, bottom - BAND_GAP - 4);
      use("dim");
      pen.fillText(`${Number((time / size).toFixed(4))} ${unit}`, xOf(time + span[0]) + 4, 10);
    }
    if (load.length > 0) {
      const most = cpuCount || Math.max(1, Math.round(Math.max(...load) / 100));
      use("dim");
      pen.fillText("Busy cores", 0, AXIS_HEIGHT + LANE_HEIGHT / 2);
      pen.fillText(`of ${most}`, 0, AXIS_HEIGHT + LANE_HEIGHT * 1.3);
      use("line");
      pen.fillRect(GUTTER, AXIS_HEIGHT, width, 1);
      use("load");
      for (let x = GUTTER; x < width; x++) {
        pen.fillRect(x, AXIS_HEIGHT + LOAD_HEIGHT, 1, -Math.min(1, coresAt(x) / most) * LOAD_HEIGHT);
      }
    }
    for (const { title, bars, top, height } of placed) {
      use("dim");
      pen.fillText(title, 0, top + LANE_HEIGHT / 2);
      for (const bar of bars.filter(({ start, end }) => end >= from && start <= to)) {
        const [left, y] = [Math.max(GUTTER, xOf(bar.start)), top + bar.lane * height];
        const room = Math.min(width, xOf(bar.end)) - left;
        const keys = /** @type {const} */ (["command", "test"]);
        const isChosen = keys.some((key) => bar.choice[key] === chosen[key]);
        const isFaded = !isChosen && chosen["test" in bar.choice ? "test" : "command"] >= 0;
        use(bar.colour, isChosen ? 1 : isFaded ? 0.15 : 0.35 + 0.65 * bar.strength);
        pen.fillRect(
          left,
          y,
          Math.max(isChosen ? 2 : 0.6, room > 4 ? room - 1 : room),
          height > 4 ? height - 1 : height,
        );
        use("text", isFaded ? 0.4 : 1);
        if (room > 36 && height > 13) pen.fillText(fitted(pen, bar.label, room - 8), left + 4, y + height / 2);
      }
    }
    use("accent", 0.2);
    if (drag) pen.fillRect(drag[0], 0, drag[1] - drag[0], bottom);
    reset.disabled = to - from >= span[1] - span[0];
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  function view(start, end) {
    const length = Math.min(span[1] - span[0], Math.max(100, end - start));
    from = Math.max(span[0], Math.min(start, span[1] - length));
    to = from + length;
    draw();
  }

  /**
   * @param {MouseEvent} event
   * @returns {Bar | undefined}
   */
  function barAt({ offsetX, offsetY }) {
    const band = placed.findLast(({ top }) => top <= offsetY);
    if (!band || offsetX < GUTTER) return undefined;
    const lane = band.bars.filter((bar) => bar.lane === Math.floor((offsetY - band.top) / band.height));
    /** @param {number} slack */
    const near = (slack) =>
      lane.find((bar) => bar.start <= timeAt(offsetX + slack) && timeAt(offsetX - slack) <= bar.end);
    return near(0) ?? near(2);
  }

  canvas.onpointerdown = (event) => {
    drag = [event.offsetX, event.offsetX];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (drag) {
      drag[1] = event.offsetX;
      return draw();
    }
    const bar = barAt(event);
    const isOnLoad = load.length > 0 && event.offsetX >= GUTTER && event.offsetY < AXIS_HEIGHT + LOAD_HEIGHT;
    const other = isOnLoad ? `${coresAt(event.offsetX).toFixed(1)} cores busy` : TIMELINE_HELP;
    status.textContent = bar ? `${bar.detail}: ${bar.label}` : other;
  };
  canvas.onpointerup = (event) => {
    const [left, right] = (drag ?? [0, 0]).toSorted((a, b) => a - b);
    drag = null;
    if (right - left > 4) view(timeAt(left), timeAt(right));
    else choose(barAt(event)?.choice ?? {});
  };
  canvas.onkeydown = (event) => {
    const step = (to - from) / 4;
    /** @type {Record<string, [number, number]>} */
    const views = {
      "+": [from + step, to - step],
      "=": [from + step, to - step],
      "-": [from - 2 * step, to + 2 * step],
      ArrowLeft: [from - step, to - step],
      ArrowRight: [from + step, to + step],
      Escape: span,
    };
    if (!(event.key in views) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    view(...views[event.key]);
  };
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

  /** @type {[string, string][]} */
  const key = mainPrograms(data).map((name, index) => [`program${index}`, name]);
  if (placed.some(({ bars }) => bars.some((bar) => bar.colour === "other"))) key.push(["other", "others"]);
  if (data.timeline.path.some(([, , , wait]) => wait)) key.push(["wait", "a wait on the path"]);
  const whole = section("Timeline", legend(key), reset);
  whole.append(status, canvas);
  whole.hidden = placed.length === 0 || span[1] <= span[0];
  return {
    element: whole,
    /** @param {Choice} choice */
    show(choice) {
      chosen = choice;
      draw();
    },
  };
}

/**
 * A text that is too wide loses its middle, since a file's name is often at its end.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} room
 */
function fitted(pen, text, room) {
  const count = Math.floor((text.length * room) / pen.measureText(text).width);
  if (count >= text.length) return text;
  if (count < 12) return "";
  const head = Math.floor(count * 0.3);
  return `${text.slice(0, head)}…${text.slice(text.length - Math.max(0, count - head - 3))}`;
}
