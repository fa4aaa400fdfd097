// How a status looks. Each tone has a shape as well as a colour, and goes with the status in words.

import { h } from "./dom.js";
import { message, number, timeLeft, words } from "./format.js";

// The first that matches wins.
const TONES = [
  ["bad", /FAILED|INOPERABLE|NEEDS-ATTENTION|IN-DOUBT/],
  ["idle", /REVIEW/],
  ["busy", /IN_PROGRESS|RUNNING|STOPPING/],
  ["back", /ROLLBACK|ROLLED.BACK/],
  ["gone", /DELETE_|CANCELLED|SKIPPED|STOPPED|RETAINED/],
  ["good", /COMPLETE|SUCCEEDED|CURRENT/],
];

const SHAPES = {
  good: "M3 8.5l3.5 3.5 6.5-7.5",
  bad: "M4 4l8 8M12 4l-8 8",
  busy: "M8 2.5a5.5 5.5 0 1 1-5.5 5.5M8 5.5V8l2 1",
  back: "M6 2.5L3 5.5l3 3M3 5.5h6a3.75 3.75 0 0 1 0 7.5H6",
  gone: "M4 8h8",
  idle: "M8 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8",
};

export const tone = (status) => TONES.find(([, pattern]) => pattern.test(status?.toUpperCase() ?? ""))?.[0] ?? "idle";

export const label = (status) => (status ? words(status) : "Not started");

export const shape = (status, props) => h("path.shape", { d: SHAPES[tone(status)], ...props });

export const badge = (status, said = label(status)) =>
  h("span.status", { class: tone(status), title: status }, h("svg", { viewBox: "0 0 16 16", "aria-hidden": true }, shape(status)), said);

/** A badge for each status, with how many have it. */
export function tally(statuses) {
  const counts = new Map();
  statuses.forEach((status) => counts.set(status, (counts.get(status) ?? 0) + 1));
  const each = ([status, count]) => badge(status, `${number(count)} ${label(status).toLowerCase()}`);
  return h("span.tally", null, [...counts].sort().map(each));
}

export const needsAttention = (stack) => stack.needs_attention || tone(stack.status) === "bad";

export const held = (holder) => h("span.flag.back", null, "Held by ", message(holder.replace("`app:", "`")));

/** The page is drawn anew each second while it has a timer. */
export function bake(ends) {
  const left = timeLeft(ends);
  return h("span.flag.busy.figure", { role: left && "timer", title: `Until ${ends}` }, left ? `Baking, ${left} left` : "Bake time is over");
}

/** What a stack's status does not say. */
export const flags = (stack) => [
  needsAttention(stack) && h("span.flag.bad", null, stack.interrupted ? "Interrupted" : "Needs attention"),
  stack.waits_for_host && h("span.flag.back", null, `Waits for ${stack.waits_for_host}`),
  stack.held_by ? held(stack.held_by) : stack.bake_ends && !stack.interrupted && bake(stack.bake_ends),
];
