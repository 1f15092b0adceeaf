// The page of one profile. Choosing a command or a test narrows all the rest.

import { element } from "./dom.js";
import { flameGraph } from "./flame.js";
import { callTree, functionRows } from "./stacks.js";
import { sortableTable } from "./table.js";
import { timeline } from "./timeline.js";
import { formatCount, timeFormat } from "./units.js";

/** @import { Choice, Column, Fn, Group, ProfileData } from "./types" */
/** @typedef {{index: number, cpu: number, path: number}} OwnerRow */

/**
 * @param {ProfileData} data
 * @param {HTMLElement} main
 */
export function showProfile(data, main) {
  const { commands, tests, stacks } = data;
  const [cpuGroups, pathGroups, testGroups] = data.groups;
  const cpuTitle = data.event ?? (data.isBlocked ? "Blocked" : "CPU time");
  const clock = timeFormat(data.timeline.span[1]);
  const cpuFormat = data.event ? formatCount : clock;
  const hasPath = pathGroups.length > 0;
  /** @type {Choice} */
  const chosen = { command: -1, test: -1 };
  let isElapsed = hasPath && (data.startsWithPath || sumOf(cpuGroups) < sumOf(pathGroups) / 2);

  /** @param {Partial<Choice>} choice To choose a thing again is to let it go. */
  function choose({ command, test }) {
    if (command !== undefined) chosen.command = command === chosen.command ? -1 : command;
    if (test !== undefined) chosen.test = test === chosen.test ? -1 : test;
    update();
  }

  /**
   * @param {string} title
   * @param {keyof Choice} key
   * @param {(index: number) => string} hint
   */
  const ownerTable = (title, key, hint) =>
    sortableTable(title, {
      choose: (/** @type {OwnerRow} */ row) => choose({ [key]: row.index }),
      isChosen: (row) => row.index === chosen[key],
      hint: (row) => hint(row.index),
    });
  const commandTable = ownerTable("Commands", "command", (index) => commands[index].line || commands[index].name);
  const testTable = ownerTable("Tests", "test", (index) => tests[index][0]);
  const flame = flameGraph("Flame graph");
  const functionTable = sortableTable("Functions", {
    choose: (/** @type {{fn: Fn, own: number, total: number}} */ row) => flame.find(row.fn[0]),
    isChosen: () => false,
    hint: ({ fn: [name, place] }) => (place ? `${name} in ${place}` : name),
  });
  const picture = timeline(data, choose);
  const scope = element("p", { className: "scope", ariaLive: "polite" });

  /** @param {keyof Choice} [ignored] */
  function narrowed(ignored) {
    /** @param {Group} group */
    const isKept = (group) =>
      /** @type {const} */ (["command", "test"]).every(
        (key) => key === ignored || chosen[key] < 0 || group[key] === chosen[key] + 1,
      );
    // A test has a path of its own, as it need not lie on that of the whole run.
    const paths = ignored === "test" || chosen.test >= 0 ? testGroups : pathGroups;
    return { cpu: cpuGroups.filter(isKept), path: paths.filter(isKept) };
  }

  /**
   * @param {keyof Choice} key
   * @param {number} count
   */
  function ownerRows(key, count) {
    const rows = Array.from({ length: count }, (_, index) => ({ index, cpu: 0, path: 0 }));
    const groups = narrowed(key);
    for (const measure of /** @type {const} */ (["cpu", "path"])) {
      for (const group of groups[measure]) if (group[key] > 0) rows[group[key] - 1][measure] += sumOf([group]);
    }
    return rows.filter((row) => row.cpu + row.path > 0 || row.index === chosen[key]);
  }

  /**
   * @param {string} pathTitle
   * @param {OwnerRow[]} rows
   * @returns {Column<OwnerRow>[]}
   */
  function timeColumns(pathTitle, rows) {
    const [path, cpu] = /** @type {const} */ (["path", "cpu"]).map((key) =>
      rows.reduce((sum, row) => sum + row[key], 0),
    );
    return [
      ...(hasPath
        ? [{ title: pathTitle, value: (/** @type {OwnerRow} */ row) => row.path, format: clock, whole: path }]
        : []),
      { title: cpuTitle, value: (row) => row.cpu, format: cpuFormat, whole: cpu },
    ];
  }

  function showOwners() {
    // A whole command's times are measured, where samples only estimate them.
    const exact = commands.map(({ cpu, path }, index) => ({ index, cpu, path }));
    const commandRows = chosen.test < 0 ? exact : ownerRows("command", commands.length);
    /** @type {Column<OwnerRow>[]} */
    const runs = [
      { title: "Wall", value: (row) => commands[row.index].wall, format: clock },
      { title: "Runs", value: (row) => commands[row.index].runs, format: formatCount },
    ];
    commandTable.show(
      [
        ...timeColumns("Held up the run", commandRows),
        ...(chosen.test < 0 ? runs : []),
        { title: "Command", value: (row) => commands[row.index].name },
      ],
      commandRows,
    );
    const testRows = ownerRows("test", tests.length);
    testTable.show(
      [
        ...timeColumns("Elapsed", testRows),
        { title: "Test", value: (row) => tests[row.index][0] },
        { title: hasPath ? "Main reason" : "Hottest function", value: (row) => tests[row.index][1] },
      ],
      testRows,
    );
  }

  function update() {
    showOwners();
    picture.show(chosen);
    const groups = narrowed()[isElapsed ? "path" : "cpu"];
    const whole = sumOf(groups);
    const format = data.event && !isElapsed ? formatCount : timeFormat(whole);
    functionTable.show(
      [
        { title: "Self", value: (row) => row.own, format, whole },
        { title: "Total", value: (row) => row.total, format, whole },
        { title: "Function", value: (row) => row.fn[0] },
        { title: "In", value: (row) => row.fn[1] },
      ],
      functionRows(stacks, groups),
    );
    flame.show(callTree(stacks, groups, commands), format);
    /** @type {[keyof Choice, string | undefined][]} */
    const names = [
      ["test", tests[chosen.test]?.[0]],
      ["command", commands[chosen.command]?.name],
    ];
    const chips = names.flatMap(([key, name]) => {
      const onclick = () => choose({ [key]: -1 });
      return name ? [element("button", { onclick, ariaLabel: `Stop narrowing to ${name}` }, name)] : [];
    });
    const hint = commands.length > 1 || tests.length > 0 ? "all. Choose a row or a bar to narrow the page." : "all";
    scope.replaceChildren(`${format(whole)} in `, ...(chips.length > 0 ? chips : [hint]));
  }

  const measures = [cpuTitle, "Elapsed time"].slice(0, hasPath ? 2 : 1).map((title, index) => {
    const onchange = () => {
      isElapsed = index === 1;
      update();
    };
    const input = element("input", { type: "radio", name: "measure", checked: isElapsed === (index === 1), onchange });
    return element("label", {}, input, title);
  });
  const group = element(
    "div",
    { role: "radiogroup", ariaLabel: "What the functions and the flame graph show" },
    ...measures,
  );
  commandTable.element.hidden = commands.length < 2;
  testTable.element.hidden = tests.length === 0;
  const parts = [picture, testTable, commandTable, functionTable, flame].map((part) => part.element);
  main.append(element("nav", {}, group, scope), ...parts);
  if (data.grain > 0) {
    const grain = data.event ? `${formatCount(data.grain)} ${data.event}` : timeFormat(data.grain)(data.grain);
    const note = `To keep this page small, stacks of less than ${grain} are shown by a fair sample of them. Smaller functions and frames are therefore estimates; forkprof report has them all.`;
    functionTable.element.append(element("p", { className: "dim" }, note));
  }
  update();
}

/** @param {Group[]} groups */
function sumOf(groups) {
  return groups.reduce((sum, group) => group.weights.reduce((more, weight) => more + weight, sum), 0);
}
