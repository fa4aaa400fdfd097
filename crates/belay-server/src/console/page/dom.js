// Describes elements, and brings the page into line with a description.
//
// 1. Text only ever becomes a text node or an attribute's value, so it cannot become markup.
// 2. An element that is still described stays in place, with its focus, scroll and selection.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

/**
 * `name` is a tag with any classes, as in `td.mono`. Besides attributes, `props` may have handlers
 * (`onclick`), a `key` that tells siblings apart, a `style` object, and `mounted`, which is given a new element.
 */
export function h(name, props, ...children) {
  const [tag, ...classes] = name.split(".");
  const all = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: all || null }, children };
}

/** Strings and numbers are text. Null, false and "" are nothing, but keep their siblings' positions. */
export function render(parent, children) {
  const mounts = [];
  reconcile(parent, children, mounts);
  mounts.forEach((mount) => mount());
}

function reconcile(parent, children, mounts) {
  const wanted = new Map();
  [children].flat(Infinity).forEach((child, position) => {
    if (child == null || child === false || child === "") return;
    const identity = `${child.tag}:${child.props?.key ?? position}`;
    wanted.set(wanted.has(identity) ? `${identity}:${position}` : identity, child);
  });
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = described.get(node)?.identity;
    if (wanted.has(identity)) kept.set(identity, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = kept.get(identity) ?? create(parent, child, mounts);
    // Moving an element would take its focus away, so the others move around it.
    if (node !== next && node.contains(document.activeElement)) {
      while (next !== node) {
        const passed = next;
        next = next.nextSibling;
        parent.append(passed);
      }
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    const before = described.get(node)?.child;
    if (before !== child) update(node, before, child, mounts);
    described.set(node, { identity, child });
  }
}

function create(parent, { tag, props }, mounts) {
  if (!tag) return document.createTextNode("");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  const node = isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  if (props.mounted) mounts.push(() => props.mounted(node));
  return node;
}

function update(node, before, child, mounts) {
  if (!child.tag) {
    node.data = child;
    return;
  }
  reconcile(node, child.children, mounts);
  for (const name of Object.keys({ ...before?.props, ...child.props })) {
    const value = child.props[name];
    if (name === "key" || name === "mounted" || value === before?.props[name]) continue;
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on") || name === "value" || name === "checked") node[name] = value;
    else if (value == null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}
