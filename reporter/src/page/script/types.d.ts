// The data that the Rust modules beside this folder write.

export type Kind = "native" | "script" | "kernel" | "wait" | "label";
export type Fn = [name: string, place: string, kind: Kind];

/** Times are in microseconds, and `cpu` is a weight: microseconds or events. */
export interface Command {
  name: string;
  line: string;
  program: string;
  runs: number;
  wall: number;
  cpu: number;
  path: number;
}

/** The weights of one command in one test. Each of those two is one more than its row, or 0 for none. */
export interface Group {
  command: number;
  test: number;
  steps: number[];
  charged: number[];
  weights: number[];
}

export interface Stacks {
  functions: Fn[];
  back: number[];
  function: number[];
}

export interface TimelineData {
  span: [start: number, end: number];
  cpuCount: number;
  load: number[];
  path: [start: number, length: number, command: number | null, wait: string | null][];
  processes: [start: number, length: number, command: number, weight: number][];
  tests: [start: number, length: number, test: number][];
}

export interface ProfileData {
  event: string | null;
  isBlocked: boolean;
  startsWithPath: boolean;
  commands: Command[];
  tests: [name: string, reason: string][];
  timeline: TimelineData;
  stacks: Stacks;
  groups: [cpu: Group[], path: Group[], testPaths: Group[]];
  grain: number;
}

/** Its weights are nanoseconds or events. */
export interface Chart {
  title: string;
  event: string | null;
  runs: [base: number[], changed: number[]];
  isNotable: boolean;
  frames: [parent: number | null, name: string, width: number, change: number][];
}

// What the modules share.

/** Rows in `commands` and `tests`; -1 for none. */
export interface Choice {
  command: number;
  test: number;
}

export interface Frame {
  name: string;
  place: string;
  kind: Kind | "same" | "worse" | "better";
  total: number;
  own: number;
  /** Of its own width, in a differential graph. */
  change?: number;
  parent: Frame | null;
  children: Frame[];
}

export type Format = (weight: number) => string;

export interface Column<Row> {
  title: string;
  value: (row: Row) => number | string;
  /** Only a column of numbers has one. */
  format?: Format;
  /** What its bars are shares of, if it has any. */
  whole?: number;
}

export interface Bar {
  start: number;
  end: number;
  lane: number;
  /** The name of a CSS variable. */
  colour: string;
  /** From 0 to 1: how much of its time it was running. */
  strength: number;
  label: string;
  detail: string;
  choice: Partial<Choice>;
}

export interface Band {
  title: string;
  lanes: number;
  bars: Bar[];
}
