// A titled table that can be filtered, and shows one page of its rows however many there are.

import { h } from "./dom.js";
import { number } from "./format.js";

const PAGE = 100;

export const panel = (title, tools, ...body) =>
  h("section.panel", { key: title, "aria-label": title }, h("header", null, h("h2", null, title), tools), body);

export const search = (label, props) => h("input", { type: "search", "aria-label": label, placeholder: label, spellcheck: false, ...props });

/** `options` are pairs of a value and its label. */
export const choice = (label, options, chosen, onChoice) =>
  h(
    "select",
    { "aria-label": label, value: chosen, onchange: (event) => onChoice(Number(event.target.value)) },
    options.map(([value, said]) => h("option", { key: value, value }, said)),
  );

/**
 * Returns the table's view, which remembers its filter and its page. A column is its heading, a function from a row to
 * its cell, and any class. `terms` gives what the filter searches in a row; without it there is no filter.
 */
export function pagedTable(title, redraw) {
  let [filter, page] = ["", 0];
  const show = (...wanted) => {
    [filter, page] = wanted;
    redraw();
  };
  return ({ rows, columns, key, terms, tools, empty, rowClass }) => {
    const sought = filter.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (row) => {
      const all = terms(row).join(" ").toLowerCase();
      return sought.every((word) => all.includes(word));
    };
    const found = sought.length ? rows.filter(matches) : rows;
    const last = Math.max(0, Math.ceil(found.length / PAGE) - 1);
    page = Math.min(page, last);
    const shown = found.slice(page * PAGE, (page + 1) * PAGE);
    const line = (row) =>
      h("tr", { key: key?.(row), class: rowClass?.(row) }, columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))));
    const head = h("tr", null, columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading)));
    // Not `disabled`, which would drop the focus on reaching the last page.
    const turn = (said, to) => {
      const isPossible = to >= 0 && to <= last;
      return h("button", { "aria-disabled": !isPossible, onclick: () => isPossible && show(filter, to) }, said);
    };
    const range = `${number(page * PAGE + 1)}–${number(page * PAGE + shown.length)} of ${number(found.length)}`;
    const box = terms && search(`Filter ${title.toLowerCase()}`, { value: filter, oninput: (event) => show(event.target.value, 0) });
    const pager = last > 0 && [h("span.muted", { role: "status" }, range), turn("Previous", page - 1), turn("Next", page + 1)];
    return panel(
      title,
      [tools, h("span.aside", { key: "aside" }, box, pager)],
      shown.length
        ? h("div.scroll", null, h("table", null, h("thead", null, head), h("tbody", null, shown.map(line))))
        : h("p.empty", null, rows.length ? "Nothing matches the filter." : empty),
    );
  };
}
