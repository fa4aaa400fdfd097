// One stack set: its instances as a grid of accounts by regions, and its operations.

import { h } from "./dom.js";
import { message, number, time } from "./format.js";
import { address } from "./route.js";
import { badge, bake, held, tally, tone } from "./status.js";
import { pagedTable } from "./table.js";

// A success says nothing of whether the instance has the set's present definition.
const standing = (instance) => (instance.detailed_status === "SUCCEEDED" ? instance.status : instance.detailed_status);

function cell(instance) {
  if (!instance) return h("span.muted", null, "No instance");
  const { stack_id: id, reason } = instance;
  const props = { class: tone(standing(instance)), href: id && address("stack", { id }), title: reason };
  return h(id ? "a.instance" : "div.instance", props, badge(standing(instance)), reason && h("span.clamp.muted", null, message(reason)));
}

function grid(instances) {
  const accounts = Map.groupBy(instances, (instance) => instance.account);
  const regions = [...new Set(instances.map((instance) => instance.region))].sort();
  const hasFailed = ([, own]) => own.some((instance) => tone(standing(instance)) === "bad");
  const column = (region) => [region, ([, own]) => cell(own.find((instance) => instance.region === region)), "spot"];
  return {
    rows: [...accounts].sort((a, b) => hasFailed(b) - hasFailed(a)),
    key: ([account]) => account,
    terms: ([account, own]) => [account, ...own.map(standing)],
    tools: tally(instances.map(standing)),
    columns: [["Account", ([account]) => account, "mono tight"], ...regions.map(column)],
    empty: "This set has no instances.",
  };
}

const wave = (operation) => operation.waves && `${operation.wave} of ${operation.waves}`;

const waiting = (operation) => (operation.is_held ? held("a person") : operation.bake_ends && bake(operation.bake_ends));

function heading({ name, operations: [last] }) {
  const command = (verb) => h("code", null, `belay set ${verb} ${name}`);
  const isOpen = tone(last?.status) === "busy";
  return h(
    "div.heading",
    null,
    h("h1", null, name),
    last && badge(last.status),
    isOpen && [wave(last) && h("span.flag.idle", null, `Wave ${wave(last)}`), waiting(last)],
    last?.is_held && h("span.muted", null, command("commit"), " goes on, and ", command("rollback"), " undoes it."),
  );
}

const operations = (rows) => ({
  rows,
  key: (row) => row.id,
  columns: [
    ["Started", (row) => time(row.started), "tight muted"],
    ["Status", (row) => [badge(row.status), waiting(row)], "tight"],
    ["Wave", wave, "tight"],
    ["Instances", (row) => number(row.total), "tight"],
    ["Failed", (row) => number(row.failed), "tight"],
    ["Cause", (row) => message(row.cause), "prose muted"],
    ["Id", (row) => row.id, "mono tight muted"],
  ],
  empty: "No operations yet.",
});

export function setPage({ id, redraw }) {
  const [instancesTable, operationsTable] = ["Instances", "Operations"].map((title) => pagedTable(title, redraw));
  return {
    source: () => ["set", { id }],
    isBusy: (set) => set.operations.some((operation) => tone(operation.status) === "busy" && !operation.is_held),
    title: (set) => set.name,
    view: (set) => [
      heading(set),
      instancesTable(grid(set.instances)),
      operationsTable(operations(set.operations)),
    ],
  };
}
