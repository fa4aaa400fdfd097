// The lists of apps, stacks, stack sets and orphans.

import { h } from "./dom.js";
import { bareName, count, message, number, time } from "./format.js";
import { address, isOfApp } from "./route.js";
import { badge, flags, label, needsAttention, tone } from "./status.js";
import { pagedTable } from "./table.js";

const TITLES = new Map([["sets", "Stack sets"], ["orphans", "Orphans"]]);
const PLACE = [["Account", (row) => row.account, "mono muted"], ["Region", (row) => row.region, "mono muted"]];

// With no more than these, `/` goes past the apps to the filter of the stacks.
const FEW_APPS = 10;

const link = (view, id, name) => h("a.name", { href: address(view, { id }), title: name }, name);

const urgency = (stack) => (needsAttention(stack) ? 0 : ({ busy: 1, back: 2 }[tone(stack.status)] ?? 3));

const cause = ({ cause, stuck }) => (cause ? [cause.logical_id, cause.message].filter(Boolean).join(": ") : stuck);

const STANDING = [
  ["Status", (stack) => [badge(stack.status), flags(stack)], "tight"],
  ["Cause", (stack) => h("span.clamp", { title: cause(stack) }, message(cause(stack))), "prose muted"],
  ...PLACE,
  ["Changed", (stack) => time(stack.changed), "tight muted"],
];

// The sort is stable, so equals stay in the server's order, by name.
const byUrgency = (stacks) => stacks.toSorted((a, b) => urgency(a) - urgency(b));

const terms = (stack) => [stack.name, stack.app, stack.account, stack.region, stack.status, cause(stack), stack.held_by && "held", needsAttention(stack) ? "needs attention" : ""];

function belonging({ app, parent }) {
  if (app) return h("a.flag.idle", { href: address("stack", { id: parent }) }, `App ${app}`);
  return parent && !isOfApp(parent) && h("span.flag.idle", null, "Nested");
}

function apps({ apps, stacks }) {
  const members = Map.groupBy(stacks, (stack) => stack.app);
  return {
    rows: byUrgency(apps),
    key: (app) => app.id,
    terms: apps.length > FEW_APPS ? terms : null,
    columns: [
      ["App", (app) => link("stack", app.id, bareName(app.name))],
      ["Stacks", (app) => number(members.get(bareName(app.name))?.length ?? 0), "tight figure"],
      ...STANDING,
    ],
  };
}

function stacks({ stacks, orphans }) {
  const troubled = stacks.filter(needsAttention).length;
  return {
    rows: byUrgency(stacks),
    key: (stack) => stack.id,
    terms,
    tools: h(
      "span.tally",
      null,
      h("span.muted", null, count(stacks.length, "stack")),
      troubled > 0 && h("span.flag.bad", null, `${number(troubled)} need${troubled === 1 ? "s" : ""} attention`),
      orphans.length > 0 && h("a", { href: address("orphans") }, count(orphans.length, "orphan")),
    ),
    columns: [["Stack", (stack) => [link("stack", stack.id, stack.name), belonging(stack)]], ...STANDING],
    empty: "No stacks yet. Make one with belay deploy.",
  };
}

const sets = ({ sets }) => ({
  rows: sets,
  key: (set) => set.id,
  terms: (set) => [set.name, set.account, set.region],
  columns: [["Stack set", (set) => link("set", set.id, set.name)], ...PLACE],
  empty: "No stack sets yet. Make one with belay set deploy.",
});

const orphans = ({ orphans }) => ({
  rows: orphans.map(({ stack_id, orphan }) => ({ ...orphan, stack_id })),
  key: (row) => `${row.stack_id} ${row.id} ${row.logical_id}`,
  terms: (row) => [row.stack, row.logical_id, row.type, row.physical_id, row.reason, label(row.reason), row.cause],
  tools: h("span.muted", null, "What is retained, undeletable or in doubt"),
  columns: [
    ["Stack", (row) => link("stack", row.stack_id, row.stack)],
    ["Resource", (row) => [row.logical_id, h("div.muted", null, row.type)]],
    ["Physical id", (row) => row.physical_id, "mono prose"],
    ["Reason", (row) => badge(row.reason), "tight"],
    ["Cause", (row) => message(row.cause), "prose muted"],
    ["Since", (row) => time(row.since), "tight muted"],
  ],
  empty: "No orphans: nothing was left behind.",
});

export function overviewPage({ redraw }) {
  let table;
  const appsTable = pagedTable("Apps", redraw);
  const title = (_, route) => TITLES.get(route.view) ?? "Stacks";
  return {
    source: () => ["overview"],
    isBusy: () => false,
    title,
    view(data, route) {
      table ??= pagedTable(title(data, route), redraw);
      if (TITLES.has(route.view)) return table({ sets, orphans }[route.view](data));
      return [data.apps.length > 0 && appsTable(apps(data)), table(stacks(data))];
    },
  };
}
