// Operations, with who asked for each and why: those of one stack, and the timeline of the whole store.

import { h } from "./dom.js";
import { message, number, time, words } from "./format.js";
import { address } from "./route.js";
import { badge } from "./status.js";
import { pagedTable } from "./table.js";

const SHORT_COMMIT = 10;

/** Such as `Update`, or `Rollback to 3`. */
export const operationName = ({ operation, rollback_to }) =>
  operation === "rollback" && rollback_to != null ? `Rollback to ${rollback_to}` : words(operation);

const STARTED = ["Started", (row) => time(row.started), "tight muted"];

const author = ({ by, from, recovered_by }) => [
  by,
  from && h("div.muted", null, `from ${from}`),
  recovered_by.map((each) => h("div.muted", null, `recovered by ${each}`)),
];

// A user's message is shown as it was typed, backticks included.
const WHO_AND_WHY = [
  ["By", author, "prose"],
  ["Commit", ({ commit }) => commit && h("span", { title: commit }, commit.slice(0, SHORT_COMMIT)), "mono tight"],
  ["Notes", (row) => [row.message && h("div.said", null, row.message), row.cause && h("div.muted", null, message(row.cause))], "prose"],
];

const terms = (row) => [operationName(row), row.outcome, row.by, row.from, ...row.recovered_by, row.commit, row.message, row.cause];

/** The table of one stack's operations. */
export const operations = ({ history, stack }) => ({
  rows: history.toReversed(),
  key: (row) => row.serial,
  terms,
  columns: [
    ["Operation", (row) => `${row.serial}. ${operationName(row)}`, "name tight"],
    STARTED,
    ["Outcome", (row) => badge(row.outcome ?? (stack.interrupted ? "interrupted" : "running")), "tight"],
    ["Revision", (row) => [row.revision, row.pruned && h("span.flag.idle", null, "Pruned")], "tight"],
    ...WHO_AND_WHY,
  ],
  empty: "No operations yet.",
});

const stackOf = (row) => [
  h("a.name", { href: address("stack", { id: row.stack_id, tab: "history" }), title: row.stack }, row.stack),
  row.is_app && h("span.flag.idle", null, "App"),
  row.account && h("div.muted", null, `${row.account} / ${row.region}`),
];

export function historyPage({ redraw }) {
  const table = pagedTable("Timeline", redraw);
  return {
    source: () => ["history"],
    isBusy: () => false,
    title: () => "Timeline",
    view: ({ operations: rows, count }) =>
      table({
        rows,
        key: (row) => `${row.stack_id} ${row.serial}`,
        terms: (row) => [row.stack, row.account, row.region, ...terms(row)],
        tools: h("span.muted", null, count > rows.length ? `The newest ${number(rows.length)} of ${number(count)}` : "Newest first"),
        columns: [
          STARTED,
          ["Stack", stackOf],
          ["Operation", operationName, "tight"],
          // Only the stack's own page knows whether an open operation still has its process.
          ["Outcome", (row) => badge(row.outcome ?? "open"), "tight"],
          ...WHO_AND_WHY,
        ],
        empty: "No operations yet.",
      }),
  };
}
