// A table that can be sorted and filtered, and whose rows can be chosen.

import { element, searchBox, section } from "./dom.js";
import { formatCount, percent } from "./units.js";

/** @import { Column } from "./types" */

const FIRST_ROWS = 10;
const MORE_ROWS = 100;

/**
 * @template Row
 * @param {string} title
 * @param {{choose: (row: Row) => void, isChosen: (row: Row) => boolean, hint: (row: Row) => string}} actions
 */
export function sortableTable(title, actions) {
  /** @type {Column<Row>[]} */
  let columns = [];
  /** @type {Row[]} */
  let rows = [];
  let order = { title: "", isAscending: false };
  let limit = FIRST_ROWS;
  const filter = searchBox(`Filter ${title.toLowerCase()}`, () => draw());
  const table = element("table", { className: "sortable" });
  const more = element("button", { className: "more" });
  more.onclick = () => {
    limit += MORE_ROWS;
    draw();
  };

  /** @param {Column<Row>} column */
  function header(column) {
    const onclick = () => {
      const isAscending = column.title === order.title ? !order.isAscending : !column.format;
      order = { title: column.title, isAscending };
      draw();
    };
    const ariaSort = column.title === order.title ? (order.isAscending ? "ascending" : "descending") : null;
    const button = element("button", { onclick, value: column.title }, column.title);
    return element("th", { className: classOf(column), ariaSort }, button);
  }

  /** @param {Column<Row>} column */
  function classOf(column) {
    return column.format ? "number" : column === columns.find(({ format }) => !format) ? "name" : "detail";
  }

  /**
   * @param {Row} row
   * @param {Column<Row>} column
   */
  function cell(row, column) {
    const value = column.value(row);
    const made = element("td", { className: classOf(column) });
    if (typeof value === "number") {
      made.append(value > 0 ? (column.format?.(value) ?? "") : "");
      if (column.whole && value > 0) {
        made.append(" ", element("small", {}, percent(value, column.whole)));
        made.style.setProperty("--share", percent(value, column.whole));
      }
    } else if (made.className === "name") {
      const title = actions.hint(row);
      const ariaPressed = String(actions.isChosen(row));
      made.append(element("button", { onclick: () => actions.choose(row), title, value: title, ariaPressed }, value));
    } else {
      made.append(value);
      made.title = value;
    }
    return made;
  }

  function draw() {
    const wanted = filter.value.toLowerCase();
    const kept = rows.filter((row) => actions.hint(row).toLowerCase().includes(wanted));
    const { value } = columns.find((column) => column.title === order.title) ?? columns[0];
    const sign = order.isAscending ? 1 : -1;
    kept.sort((a, b) => sign * (Number(value(a) > value(b)) - Number(value(a) < value(b))));
    const shown = kept.filter((row, index) => index < limit || actions.isChosen(row));
    const lines = shown.map((row) => element("tr", {}, ...columns.map((column) => cell(row, column))));
    const focused = table.querySelector("button:focus");
    table.replaceChildren(
      element("thead", {}, element("tr", {}, ...columns.map(header))),
      element("tbody", {}, ...lines),
    );
    if (focused instanceof HTMLButtonElement) {
      const buttons = [...table.querySelectorAll("button")];
      buttons.find((button) => button.value === focused.value)?.focus({ preventScroll: true });
    }
    more.hidden = kept.length === shown.length;
    more.textContent = `Show more of the other ${formatCount(kept.length - shown.length)}`;
  }

  const whole = section(title, filter);
  whole.append(element("div", { className: "scroller" }, table), more);
  return {
    element: whole,
    /**
     * The first column of text holds the buttons.
     * @param {Column<Row>[]} newColumns
     * @param {Row[]} newRows
     */
    show(newColumns, newRows) {
      [columns, rows] = [newColumns, newRows];
      if (!columns.some((column) => column.title === order.title)) {
        order = { title: columns[0].title, isAscending: false };
      }
      draw();
    },
  };
}
