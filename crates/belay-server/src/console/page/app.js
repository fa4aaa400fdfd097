// Shows the page that the address names, and keeps it up to date.
//
// A page has `source()`, what to read; `isBusy(data)`; `title(data)`; and `view(data, route)`.

import { watch } from "./api.js";
import { h, render } from "./dom.js";
import { historyPage } from "./history.js";
import { overviewPage } from "./overview.js";
import { address, current } from "./route.js";
import { setPage } from "./set.js";
import { stackPage } from "./stack.js";

const PAGES = new Map([["stack", stackPage], ["set", setPage], ["timeline", historyPage]]);
const SECTIONS = [["Stacks", "stacks", "stack"], ["Stack sets", "sets", "set"], ["Orphans", "orphans"], ["Timeline", "timeline"]];
const main = document.querySelector("main");
let [route, page, data, stop] = [];

function redraw() {
  if (!data) return;
  document.title = `${page.title(data, route)} · belay`;
  render(main, page.view(data, route));
}

function reload() {
  stop?.();
  const onData = (fresh) => {
    data = fresh;
    redraw();
  };
  stop = watch(page, onData, (trouble) => {
    render(document.getElementById("trouble"), trouble);
    if (trouble && !data) render(main, null);
  });
}

function navigate() {
  const before = route;
  route = current();
  const link = ([label, ...views]) =>
    h("a", { href: address(views[0]), "aria-current": views.includes(route.view) ? "page" : null }, label);
  render(document.getElementById("top"), [
    h("span.brand", null, "belay"),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(link)),
    h("span.muted.aside", null, "Read-only"),
  ]);
  if (before?.view === route.view && before.id === route.id) return redraw();
  page = (PAGES.get(route.view) ?? overviewPage)({ id: route.id ?? "", redraw, reload });
  data = null;
  render(main, h("p.empty", null, "Loading…"));
  if (before) main.focus();
  scrollTo(0, 0);
  reload();
}

addEventListener("hashchange", navigate);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  main.querySelector("input[type=search]")?.focus();
});
// The server's answer stays the same while a bake runs down.
setInterval(() => document.hidden || (main.querySelector("[role=timer]") && redraw()), 1000);
navigate();
