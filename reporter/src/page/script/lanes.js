// Turns the path, the tests and the processes into bands of bars.

import { formatCount, timeFormat } from "./units.js";

/** @import { Band, Bar, ProfileData } from "./types" */

const COLOURED_PROGRAMS = 6;

/**
 * The programs that have a colour of their own.
 * @param {ProfileData} data
 */
export function mainPrograms({ commands }) {
  const programs = [...Map.groupBy(commands, (command) => command.program)];
  const weighed = programs.map(([name, own]) => ({
    name,
    sum: own.reduce((sum, { cpu, path }) => sum + cpu + path, 0),
  }));
  weighed.sort((a, b) => b.sum - a.sum);
  return weighed.slice(0, COLOURED_PROGRAMS).map(({ name }) => name);
}

/**
 * @param {ProfileData} data
 * @returns {Band[]}
 */
export function bands(data) {
  const { commands, timeline, event } = data;
  const programs = mainPrograms(data);
  /** @param {number | null} command */
  const of = (command) => {
    if (command === null) return { colour: "other", label: "[short steps]", choice: {} };
    const index = programs.indexOf(commands[command].program);
    return { colour: index < 0 ? "other" : `program${index}`, label: commands[command].name, choice: { command } };
  };
  /**
   * @param {number} start
   * @param {number} length
   */
  const bar = (start, length) => ({
    start,
    end: start + length,
    lane: 0,
    strength: 1,
    detail: timeFormat(length)(length),
  });
  const path = timeline.path.map(([start, length, command, wait]) => {
    const step = { ...bar(start, length), ...of(command) };
    return wait ? { ...step, colour: "wait", label: `${step.label} (waits: ${wait})` } : step;
  });
  const tests = timeline.tests.map(([start, length, test]) => {
    return { ...bar(start, length), colour: `test${test % 2}`, label: data.tests[test][0], choice: { test } };
  });
  const processes = timeline.processes.map(([start, length, command, weight]) => {
    const [format, kind] = [timeFormat(length), data.isBlocked ? "blocked" : "CPU"];
    const detail = `${format(length)} wall, ${event ? `${formatCount(weight)} ${event}` : `${format(weight)} ${kind}`}`;
    const strength = event || data.isBlocked ? 1 : Math.min(1, weight / Math.max(1, length));
    return { ...bar(start, length), ...of(command), detail, strength };
  });
  const all = [packed("Critical path", path), packed("Tests", tests), packed("Processes", processes)];
  return all.filter((band) => band.bars.length > 0);
}

/**
 * Puts each bar into the first lane that is free.
 * @param {string} title
 * @param {Bar[]} bars In order of start.
 */
function packed(title, bars) {
  /** @type {number[]} */
  const ends = [];
  for (const bar of bars) {
    const free = ends.findIndex((end) => end <= bar.start);
    bar.lane = free < 0 ? ends.length : free;
    ends[bar.lane] = bar.end;
  }
  return { title, lanes: ends.length, bars };
}
