// Sums the chosen groups into a call tree, and that into a table of functions.

/** @import { Command, Fn, Frame, Group, Stacks } from "./types" */

/**
 * @param {string} name
 * @param {string} place
 * @param {Frame["kind"]} kind
 * @param {Frame | null} parent
 */
export function newFrame(name, place, kind, parent) {
  /** @type {Frame} */
  const frame = { name, place, kind, total: 0, own: 0, parent, children: [] };
  parent?.children.push(frame);
  return frame;
}

/** @param {Frame[]} frames Each comes after its parent. */
export function addUpTotals(frames) {
  for (const frame of frames.toReversed()) {
    frame.total += frame.own;
    if (frame.parent) frame.parent.total += frame.total;
  }
}

/**
 * The tree under one frame for each program.
 * @param {Stacks} stacks
 * @param {Group[]} groups
 * @param {Command[]} commands
 */
export function callTree(stacks, groups, commands) {
  const root = newFrame("all", "", "label", null);
  const frames = [root];
  const programs = Map.groupBy(groups, (group) => commands[group.command - 1]?.program);
  for (const [name, ofProgram] of programs) {
    const top = name === undefined ? root : newFrame(name, "program", "label", root);
    if (top !== root) frames.push(top);
    /** @type {Map<number, Frame>} */
    const known = new Map();
    forEachWeight(ofProgram, (leaf, _, weight) => {
      const unknown = [];
      let node = leaf;
      for (; node >= 0 && !known.has(node); node = parentOf(stacks, node)) unknown.push(node);
      let frame = known.get(node) ?? top;
      for (const next of unknown.reverse()) {
        frame = newFrame(...stacks.functions[stacks.function[next]], frame);
        known.set(next, frame);
        frames.push(frame);
      }
      frame.own += weight;
    });
  }
  addUpTotals(frames);
  return root;
}

/**
 * @param {Stacks} stacks
 * @param {Group[]} groups
 * @returns {{fn: Fn, own: number, total: number}[]}
 */
export function functionRows(stacks, groups) {
  const rows = stacks.functions.map((fn) => ({ fn, own: 0, total: 0 }));
  const below = new Float64Array(stacks.back.length);
  forEachWeight(groups, (node, charged, weight) => {
    below[node] += weight;
    rows[stacks.function[charged]].own += weight;
  });
  for (let node = below.length - 1; node >= 0; node--) {
    if (stacks.back[node] > 0) below[parentOf(stacks, node)] += below[node];
  }
  // A recursive function counts once. The nodes are in the order of a walk, so `path` is always a node's ancestry.
  const depths = new Uint32Array(rows.length);
  const path = [];
  for (const [node, fn] of stacks.function.entries()) {
    while (path.length > 0 && path.at(-1) !== parentOf(stacks, node)) {
      depths[stacks.function[path[path.length - 1]]]--;
      path.pop();
    }
    if (depths[fn]++ === 0) rows[fn].total += below[node];
    path.push(node);
  }
  return rows.filter((row) => row.total > 0);
}

/**
 * @param {Stacks} stacks
 * @param {number} node
 */
function parentOf(stacks, node) {
  return stacks.back[node] > 0 ? node - stacks.back[node] : -1;
}

/**
 * @param {Group[]} groups
 * @param {(node: number, charged: number, weight: number) => void} visit
 */
function forEachWeight(groups, visit) {
  for (const { steps, charged, weights } of groups) {
    let node = 0;
    for (const [index, step] of steps.entries()) {
      node += step;
      visit(node, node - (charged[index] ?? 0), weights[index]);
    }
  }
}
