// The dependency graph of a stack's resources or an app's stacks, coloured by status, with the details of the chosen one.

import { h } from "./dom.js";
import { BOX, edge, layOut, neighbour } from "./layout.js";
import { address } from "./route.js";
import { badge, flags, label, shape, tally, tone } from "./status.js";
import { panel, search } from "./table.js";
import { viewport } from "./viewport.js";

const ARROWS = new Map([["ArrowLeft", [-1, 0]], ["ArrowRight", [1, 0]], ["ArrowUp", [0, -1]], ["ArrowDown", [0, 1]]]);
const MOST_NAMED = 8;

// From the middle, since generated names differ at their ends.
const shorten = (name) => (name.length > 20 ? `${name.slice(0, 11)}…${name.slice(-8)}` : name);

const edgesInto = (node) => node.needs.map((other) => edge(other, node)).join("");

const addressOf = ({ stack_id: id }) => id && address("stack", { id });

function box(node, resource, isChosen, isCause, isMatch) {
  const [{ status, type }, href] = [resource, addressOf(resource)];
  const name = h("text.name", { x: 32, y: 19 }, shorten(node.id));
  const said = `${node.id}, ${type}, ${label(status)}${isCause ? ", first failure" : ""}`;
  return h(
    "g.node",
    {
      key: node.id,
      class: [tone(status), isCause && "first", !isMatch && "dim"].filter(Boolean).join(" "),
      transform: `translate(${node.x} ${node.y})`,
      role: "option",
      tabindex: isChosen ? 0 : -1,
      "aria-selected": isChosen,
      "aria-label": said,
      "data-id": node.id,
    },
    h("title", null, said),
    h("rect", { ...BOX, rx: 6 }),
    shape(status, { transform: "translate(9 14)" }),
    // The graph is one stop for Tab, and Enter follows the chosen box's link.
    href ? h("a", { href, tabindex: -1 }, name) : name,
    h("text.state", { x: 32, y: 34 }, label(status)),
    isCause && h("text.note", { x: BOX.width - 4, y: -3 }, "first failure"),
  );
}

function details(node, resource, noun) {
  const names = (nodes) =>
    nodes.slice(0, MOST_NAMED).map((each) => each.id).join(", ") + (nodes.length > MOST_NAMED ? ` and ${nodes.length - MOST_NAMED} more` : "");
  const { member } = resource;
  const identity = member ? ["Place", member.account && `${member.account} / ${member.region}`] : ["Physical id", resource.physical_id];
  const facts = [identity, ["Needs", names(node.needs)], ["Needed by", names(node.users)], ["Reason", resource.reason]];
  return h(
    "div.details",
    { role: "group", "aria-label": `Chosen ${noun}` },
    h("strong", null, node.id),
    !member && h("span.muted", null, resource.type),
    resource.stack_id && h("a", { href: addressOf(resource) }, member?.name ?? "Open the stack"),
    badge(resource.status),
    member && flags(member),
    facts.map(([name, value]) => value && h("span", null, h("span.muted", null, `${name} `), value)),
  );
}

export function graphView(redraw) {
  const port = viewport(redraw);
  let [structure, layout, edges, chosen] = [];
  let sought = "";
  const isMatch = (id) => id.toLowerCase().includes(sought.toLowerCase());
  const centre = ({ x, y }) => port.centre(x + BOX.width / 2, y + BOX.height / 2);

  function choose(node) {
    if (!node || node.id === chosen) return;
    chosen = node.id;
    redraw();
  }

  function focusChosen() {
    document.querySelector(".node[aria-selected=true]").focus();
  }

  function find(event) {
    sought = event.target.value;
    const node = layout.nodes.get(sought) ?? [...layout.nodes.values()].find((each) => isMatch(each.id));
    if (sought && node) chosen = node.id;
    redraw();
    centre(layout.nodes.get(chosen));
  }

  function step(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const all = [...layout.nodes.values()];
    if (ARROWS.has(event.key)) choose(neighbour(layout.nodes, layout.nodes.get(chosen), ...ARROWS.get(event.key)));
    else if (event.key === "Home" || event.key === "End") choose(all.at(event.key === "Home" ? 0 : -1));
    else if (event.key === "Enter") event.target.querySelector("a")?.dispatchEvent(new MouseEvent("click"));
    else return;
    event.preventDefault();
    focusChosen();
  }

  const listbox = {
    role: "listbox",
    onkeydown: step,
    onclick: (event) => choose(layout.nodes.get(event.target.closest(".node")?.dataset.id)),
  };

  return ({ resources, stack }) => {
    const [noun, nouns, empty] = stack.is_app ? ["stack", "Stacks", "This app has no stacks."] : ["resource", "Resources", "This stack has no resources."];
    if (!resources.length) return panel("Graph", null, h("p.empty", null, empty));
    // Nothing moves when only statuses change.
    const now = JSON.stringify(resources.map((each) => [each.logical_id, each.depends_on]));
    if (now !== structure) {
      [structure, layout] = [now, layOut(resources)];
      edges = h("path.edges", { d: [...layout.nodes.values()].map(edgesInto).join("") });
    }
    const byId = new Map(resources.map((each) => [each.logical_id, each]));
    const cause = stack.cause?.logical_id;
    if (!byId.has(chosen)) chosen = byId.has(cause) ? cause : layout.nodes.keys().next().value;
    const node = layout.nodes.get(chosen);
    const boxes = [...layout.nodes.values()].map((each) => {
      const look = [byId.get(each.id), each === node, each.id === cause, isMatch(each.id)];
      // An unchanged box keeps its description, which `render` then skips.
      const summary = [look[0].status, look[0].type, look[0].stack_id, ...look.slice(1)].join();
      if (each.summary !== summary) Object.assign(each, { summary, box: box(each, ...look) });
      return each.box;
    });
    const near = h("path.edges.near", { d: edgesInto(node) + node.users.map((user) => edge(node, user)).join("") });
    const finder = search(`Find a ${noun}`, { value: sought, oninput: find, onkeydown: (event) => void (event.key === "Enter" && focusChosen()) });
    return panel(
      "Graph",
      [tally(resources.map((each) => each.status)), h("span.aside", null, finder, port.buttons)],
      port.view(layout, { ...listbox, "aria-label": nouns }, [edges, near, boxes], () => centre(node)),
      details(node, byId.get(chosen), noun),
    );
  };
}
