// One operation's calls over time, with its critical path marked.

import { h } from "./dom.js";
import { count, duration } from "./format.js";
import { operationName } from "./history.js";
import { badge, tone } from "./status.js";
import { choice, pagedTable } from "./table.js";

const LATEST = 0;

export function timelineView(redraw, onChoice) {
  const table = pagedTable("Timeline", redraw);
  let isCriticalOnly = false;
  const onchange = (event) => {
    isCriticalOnly = event.target.checked;
    redraw();
  };
  return ({ timeline: { spans, milliseconds }, history }, serial) => {
    const length = (span) => (span.end ?? milliseconds) - span.start;
    const share = (part) => `${(100 * part) / Math.max(milliseconds, 1)}%`;
    const bar = (span) =>
      h("div.bar", {
        class: tone(span.status),
        title: `From ${duration(span.start)}, for ${duration(length(span))}`,
        style: { left: share(span.start), width: share(length(span)) },
      });
    const axis = h("div.axis", null, [0, 0.5, 1].map((part) => h("span", null, duration(part * milliseconds))));
    const critical = spans.filter((span) => span.is_critical);
    const operations = history.toReversed().map((each) => [each.serial, `${each.serial}. ${operationName(each)}`]);
    return table({
      rows: isCriticalOnly ? critical : spans,
      terms: (span) => [span.logical_id, span.type, span.status],
      rowClass: (span) => (span.is_critical ? "span critical" : "span"),
      tools: [
        choice("Operation", [[LATEST, "Latest operation"], ...operations], serial ?? LATEST, onChoice),
        h("label", null, h("input", { type: "checkbox", checked: isCriticalOnly, onchange }), "Critical path only"),
        h("span.muted", null, `${count(spans.length, "call")} in ${duration(milliseconds)}, ${critical.length} on the critical path ◆`),
      ],
      columns: [
        ["Resource", (span) => [h("span.mark", span.is_critical && { role: "img", "aria-label": "Critical" }, span.is_critical && "◆"), span.logical_id], "tight"],
        ["Status", (span) => badge(span.status), "tight"],
        [axis, (span) => h("div.track", null, bar(span)), "chart"],
        ["Took", (span) => duration(length(span)), "tight figure muted"],
      ],
      empty: "This operation made no calls.",
    });
  };
}
