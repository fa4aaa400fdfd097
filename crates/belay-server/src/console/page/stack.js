// One stack: what went wrong first, what its commit waits for, and then tabs for its graph, resources, events, outputs
// and history. An app's record is shown here too, with its stacks as its resources.

import { differenceView } from "./difference.js";
import { h } from "./dom.js";
import { bareName, count, message, number, text, time, words } from "./format.js";
import { graphView } from "./graph.js";
import { operations } from "./history.js";
import { markRestored } from "./rollback.js";
import { address, isOfApp } from "./route.js";
import { badge, flags, needsAttention, tone } from "./status.js";
import { pagedTable } from "./table.js";
import { timelineView } from "./timeline.js";

const tabsOf = (stack) => ["graph", stack.is_app ? "stacks" : "resources", "events", "outputs", "history"];

const isLastingApp = (stack) => stack.name.startsWith("app:");

const nextStep = ({ next }) => next && h("p.next", null, h("strong", null, "Next: "), message(next.advice));

const stackLink = (id, said) => (id ? h("a", { href: address("stack", { id }) }, said) : said);

/** An app's resources, each with its `member`, unless that has yet to be made or the key cannot see it. */
function withMembers(data) {
  if (!data.stack.is_app) return data;
  const members = new Map(data.members.map((member) => [member.key, member]));
  const join = (row) => {
    const { stack: member, needs = [] } = members.get(row.logical_id) ?? {};
    return { ...row, member, type: "Stack", stack_id: member?.id, status: member?.status ?? row.status, depends_on: [...row.depends_on, ...needs] };
  };
  return { ...data, resources: data.resources.map(join) };
}

function owner({ app, parent }) {
  if (app) return stackLink(parent, `App ${app}`);
  return parent && stackLink(parent, isOfApp(parent) ? "Joint deployment" : "Parent stack");
}

function heading({ stack, resources }) {
  const facts = [
    stack.account && `${stack.account} / ${stack.region}`,
    count(resources.length, stack.is_app ? "stack" : "resource"),
    stack.revision != null && `revision ${stack.revision}`,
    time(stack.changed),
    owner(stack),
  ];
  const told = h("span.aside.facts.muted", null, facts.filter(Boolean).map((fact) => h("span", null, fact)));
  const kind = stack.is_app && h("span.flag.idle", null, isLastingApp(stack) ? "App" : "With its dependencies");
  return h("div.heading", null, h("h1", null, bareName(stack.name)), kind, badge(stack.status), flags(stack), told);
}

function beforeCommit({ stack, checks }) {
  const isForPerson = stack.held_by === "a person";
  if (!isForPerson && (!checks.length || stack.status.includes("ROLLBACK") || stack.status.includes("CLEANUP"))) return null;
  return h(
    "section.checks",
    { "aria-label": "Before the commit", class: isForPerson ? "back" : "busy" },
    h("h2", null, "Before the commit"),
    h("ul", null, checks.map((step) => h("li", null, message(step[0].toUpperCase() + step.slice(1))))),
    isForPerson && nextStep(stack),
  );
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
    nextStep(stack),
  );
}

const resources = (data) => ({
  rows: data.resources,
  key: (row) => row.logical_id,
  terms: (row) => [row.logical_id, row.type, row.status, row.physical_id],
  columns: [
    ["Resource", (row) => stackLink(row.stack_id, row.logical_id), "name"],
    ["Type", (row) => row.type, "muted"],
    ["Status", (row) => badge(row.status), "tight"],
    ["Physical id", (row) => row.physical_id, "mono prose"],
    ["Reason", (row) => message(row.reason), "prose muted"],
  ],
  empty: "This stack has no resources.",
});

const stacks = (data) => ({
  rows: data.resources,
  key: (row) => row.logical_id,
  terms: ({ logical_id, status, member }) => [logical_id, status, member?.name, member?.account, member?.region],
  columns: [
    ["Stack", (row) => row.logical_id, "name"],
    ["Name", (row) => stackLink(row.stack_id, row.member?.name)],
    ["Status", (row) => [badge(row.status), row.member && flags(row.member)], "tight"],
    ["After", (row) => [...new Set(row.depends_on)].join(", "), "prose muted"],
    ["Account", (row) => row.member?.account, "mono muted"],
    ["Region", (row) => row.member?.region, "mono muted"],
  ],
  empty: "This app has no stacks.",
});

const events = ({ events, event_count: total }) => ({
  rows: events.map((event, at) => ({ ...event, position: total - at })),
  key: (row) => row.position,
  terms: (row) => [row.logical_id, row.status, row.reason],
  tools: h("span.muted", null, total > events.length ? `The newest ${number(events.length)} of ${number(total)}` : "Newest first"),
  columns: [
    ["Time", (row) => time(row.time), "tight muted"],
    ["Resource", (row) => bareName(row.logical_id), "name"],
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
  empty: data.stack.is_app ? "This app has no outputs of its own." : "This stack has no outputs.",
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
    stacks: [table("Stacks", stacks)],
    events: [table("Events", events)],
    outputs: [table("Outputs", outputs)],
    history: [differenceView(id, redraw), table("Operations", operations)],
  };
  return {
    source: () => ["stack", serial ? { id, serial } : { id }],
    isBusy: ({ stack }) => tone(stack.status) === "busy" && !stack.interrupted && stack.held_by !== "a person",
    title: ({ stack }) => bareName(stack.name),
    view(answer, route) {
      const data = withMembers(markRestored(answer, serial));
      const names = tabsOf(data.stack);
      const open = names.includes(route.tab) ? route.tab : names[0];
      const link = (tab) => h("a", { href: address("stack", { id, tab }), "aria-current": tab === open ? "page" : null }, words(tab));
      const tabs = h("nav.tabs", { "aria-label": `Views of the ${data.stack.is_app ? "app" : "stack"}` }, names.map(link));
      return [heading(data), trouble(data.stack), beforeCommit(data), tabs, views[open].map((view) => view(data))];
    },
  };
}
