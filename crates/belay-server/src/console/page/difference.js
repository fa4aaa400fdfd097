// How two revisions of a stack differ.

import { read } from "./api.js";
import { h } from "./dom.js";
import { text } from "./format.js";
import { choice, pagedTable, panel } from "./table.js";

const side = (tag, value) => value != null && h(tag, null, text(value));

export function differenceView(id, redraw) {
  const table = pagedTable("Difference", redraw);
  const chosen = {};
  let answer = {};

  // A revision never changes, so a pair is read once.
  async function load(from, to) {
    const asked = (answer = { from, to, rows: [], empty: "Loading…" });
    try {
      asked.rows = JSON.parse(await read("difference", { id, from, to }));
      asked.empty = "These revisions do not differ.";
    } catch (error) {
      asked.empty = error.status === 404 ? "One of these revisions is no longer kept." : error.message;
    }
    redraw();
  }

  return ({ history }) => {
    const revisions = [...new Set(history.filter((each) => !each.pruned).map((each) => each.revision))].filter((each) => each != null).sort((a, b) => b - a);
    if (revisions.length < 2) return panel("Difference", null, h("p.empty", null, "Fewer than two revisions are kept, so there is nothing to compare."));
    const ends = { from: revisions[1], to: revisions[0], ...chosen };
    if (answer.from !== ends.from || answer.to !== ends.to) load(ends.from, ends.to);
    const pick = (end, label) =>
      choice(label, revisions.map((each) => [each, `Revision ${each}`]), ends[end], (revision) => {
        Object.assign(chosen, ends, { [end]: revision });
        redraw();
      });
    return table({
      rows: answer.rows,
      terms: (row) => [row.path.join("."), text(row.old), text(row.new)],
      tools: [pick("from", "From"), h("span.muted", null, "to"), pick("to", "To")],
      columns: [
        ["Path", (row) => row.path.join("."), "mono prose third"],
        ["Before", (row) => side("del.bad", row.old), "mono prose third"],
        ["After", (row) => side("ins.good", row.new), "mono prose third"],
      ],
      empty: answer.empty,
    });
  };
}
