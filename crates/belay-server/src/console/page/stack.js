// One stack: what went wrong first, and then tabs for its graph, resources, events, outputs and history.

import { differenceView } from "./difference.js";
import { h } from "./dom.js";
import { count, message, number, text, time, words } from "./format.js";
import { graphView } from "./graph.js";
import { markRestored } from "./rollback.js";
import { address } from "./route.js";
import { badge, flags, needsAttention, tone } from "./status.js";
import { pagedTable } from "./table.js";
import { timelineView } from "./timeline.js";

const TABS = ["graph", "resources", "events", "outputs", "history"];

function heading({ stack, resources }) {
  const facts = [
    stack.account && `${stack.account} / ${stack.region}`,
    count(resources.length, "resource"),
    stack.revision != null && `revision ${stack.revision}`,
    time(stack.changed),
    stack.parent && h("a", { href: address("stack", { id: stack.parent }) }, "Parent stack"),
  ];
  const told = h("span.aside.facts.muted", null, facts.filter(Boolean).map((fact) => h("span", null, fact)));
  return h("div.heading", null, h("h1", null, stack.name), badge(stack.status), flags(stack), told);
}

function trouble(stack) {
  const { cause, stuck, interrupted } = stack;
  if (!cause && !stuck && !needsAttention(stack)) return null;
  return h(
    "section.cause",
    { "aria-label": "What went wrong" },
    cause && [
      h("h2", null, "First failure", cause.logical_id && [": ", h("code", null, cause.logical_id)]),
      h("p", null, message(cause.message)),
      cause.detail && !cause.message.includes(cause.detail.trim()) && h("pre", { tabindex: 0 }, cause.detail),
    ],
    stuck && h("p", null, h("strong", null, "Stuck: "), message(stuck)),
    interrupted && h("p", null, h("strong", null, "Interrupted: "), "the process that ran the operation is gone."),
    needsAttention(stack) && h("p.muted", null, h("code", null, `belay show ${stack.name}`), " gives the next step."),
  );
}

const resources = (data) => ({
  rows: data.resources,
  key: (row) => row.logical_id,
  terms: (row) => [row.logical_id, row.type, row.status, row.physical_id],
  columns: [
    ["Resource", (row) => row.logical_id, "name"],
    ["Type", (row) => row.type, "muted"],
    ["Status", (row) => badge(row.status), "tight"],
    ["Physical id", (row) => row.physical_id, "mono prose"],
    ["Reason", (row) => message(row.reason), "prose muted"],
  ],
  empty: "This stack has no resources.",
});

const events = ({ events, event_count: total }) => ({
  rows: events.map((event, at) => ({ ...event, position: total - at })),
  key: (row) => row.position,
  terms: (row) => [row.logical_id, row.status, row.reason],
  tools: h("span.muted", null, total > events.length ? `The newest ${number(events.length)} of ${number(total)}` : "Newest first"),
  columns: [
    ["Time", (row) => time(row.time), "tight muted"],
    ["Resource", (row) => row.logical_id, "name"],
    ["Status", (row) => badge(row.status), "tight"],
    ["Reason", (row) => message(row.reason), "prose muted"],
  ],
  empty: "No events yet.",
});

const outputs = (data) => ({
  rows: Object.entries(data.outputs),
  key: ([name]) => name,
  terms: ([name, value]) => [name, text(value)],
  columns: [["Output", ([name]) => name, "name tight"], ["Value", ([, value]) => text(value), "mono prose"]],
  empty: "This stack has no outputs.",
});

const history = (data) => ({
  rows: data.history.toReversed(),
  key: (row) => row.serial,
  columns: [
    ["Operation", (row) => `${row.serial}. ${words(row.operation)}`, "name tight"],
    ["Started", (row) => time(row.started), "tight muted"],
    ["Outcome", (row) => badge(row.outcome ?? (data.stack.interrupted ? "interrupted" : "running")), "tight"],
    ["Revision", (row) => row.revision, "tight"],
    ["Cause", (row) => message(row.cause), "prose muted"],
  ],
  empty: "No operations yet.",
});

export function stackPage({ id, redraw, reload }) {
  // The operation on the timeline. Without one, it follows the latest.
  let serial;
  const table = (title, describe) => {
    const view = pagedTable(title, redraw);
    return (data) => view(describe(data));
  };
  const timeline = timelineView(redraw, (chosen) => {
    serial = chosen;
    reload();
  });
  const views = {
    graph: [graphView(redraw), (data) => timeline(data, serial)],
    resources: [table("Resources", resources)],
    events: [table("Events", events)],
    outputs: [table("Outputs", outputs)],
    history: [differenceView(id, redraw), table("Operations", history)],
  };
  return {
    source: () => ["stack", serial ? { id, serial } : { id }],
    isBusy: ({ stack }) => tone(stack.status) === "busy" && !stack.interrupted,
    title: ({ stack }) => stack.name,
    view(answer, route) {
      const data = markRestored(answer, serial);
      const open = TABS.includes(route.tab) ? route.tab : TABS[0];
      const link = (tab) => h("a", { href: address("stack", { id, tab }), "aria-current": tab === open ? "page" : null }, words(tab));
      const tabs = h("nav.tabs", { "aria-label": "Views of the stack" }, TABS.map(link));
      return [heading(data), trouble(data.stack), tabs, views[open].map((view) => view(data))];
    },
  };
}
