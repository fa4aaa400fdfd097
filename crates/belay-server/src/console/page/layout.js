// Places a dependency graph from left to right, each resource after those that it needs.
//
// A layer that is too tall takes several columns, and too many columns wrap like lines of text, so that thousands of
// resources make a rectangle whether they are side by side or in a chain. Nothing here recurses.

export const BOX = { width: 184, height: 44 };
const [STEP_X, STEP_Y, MARGIN, BAND_GAP] = [BOX.width + 40, BOX.height + 12, 20, 20];
const [FEWEST_ROWS, MOST_CURVES] = [8, 12];

function layersOf(nodes) {
  const waiting = new Map(nodes.map((node) => [node, node.needs.length]));
  const order = nodes.filter((node) => !node.needs.length);
  for (const node of order) {
    for (const user of node.users) {
      user.depth = Math.max(user.depth, node.depth + 1);
      waiting.set(user, waiting.get(user) - 1);
      if (!waiting.get(user)) order.push(user);
    }
  }
  // What needs nothing sits just before its first user, which keeps edges short.
  for (const node of order.filter((node) => !node.needs.length && node.users.length)) {
    node.depth = node.users.reduce((least, user) => Math.min(least, user.depth), Infinity) - 1;
  }
  return [...Map.groupBy(nodes, (node) => node.depth)].sort(([a], [b]) => a - b).map(([, layer]) => layer);
}

/** Moves each node towards its neighbours' mean height, so that fewer edges cross. */
function untangle(layers) {
  const rank = (layer) => layer.forEach((node, at) => (node.rank = at - layer.length / 2));
  layers.forEach(rank);
  for (const side of ["needs", "users", "needs"]) {
    for (const layer of side === "needs" ? layers : layers.toReversed()) {
      const mean = (node) => (node[side].length ? node[side].reduce((sum, other) => sum + other.rank, 0) / node[side].length : node.rank);
      const means = new Map(layer.map((node) => [node, mean(node)]));
      rank(layer.sort((a, b) => means.get(a) - means.get(b)));
    }
  }
}

const chunks = (items, size) => Array.from({ length: Math.ceil(items.length / size) }, (_, at) => items.slice(at * size, (at + 1) * size));

/** `nodes` is by logical id, in reading order. Each has `x`, `y`, and the nodes that it `needs` and that are its `users`. */
export function layOut(resources) {
  const byId = new Map(resources.map(({ logical_id: id }) => [id, { id, depth: 0, needs: [], users: [] }]));
  for (const { logical_id: id, depends_on } of resources) {
    const node = byId.get(id);
    node.needs = [...new Set(depends_on)].map((other) => byId.get(other)).filter(Boolean);
    node.needs.forEach((other) => other.users.push(node));
  }
  const layers = layersOf([...byId.values()]);
  untangle(layers);
  const columns = layers.flatMap((layer) => chunks(layer, Math.max(FEWEST_ROWS, Math.ceil(Math.sqrt(byId.size * 3)))));
  const across = Math.max(12, Math.ceil(Math.sqrt(byId.size / 2)));
  let top = MARGIN;
  for (const band of chunks(columns, across)) {
    const rows = Math.max(...band.map((column) => column.length));
    band.forEach((column, at) => {
      // In a tall band the rows line up, which leaves lanes for edges.
      const spare = (rows - column.length) / 2;
      const first = rows > FEWEST_ROWS ? Math.floor(spare) : spare;
      column.forEach((node, row) => Object.assign(node, { x: MARGIN + at * STEP_X, y: top + (first + row) * STEP_Y }));
    });
    top += rows * STEP_Y + BAND_GAP;
  }
  return {
    nodes: new Map(columns.flat().map((node) => [node.id, node])),
    width: (Math.min(across, columns.length) - 1) * STEP_X + BOX.width + 2 * MARGIN,
    height: top - BAND_GAP - STEP_Y + BOX.height + MARGIN,
  };
}

/** An SVG path from a node to one that needs it. */
export function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + BOX.width, from.y + BOX.height / 2, to.x, to.y + BOX.height / 2];
  // A hub's curves would blot everything out. Run between the boxes, its edges merge into a few lines.
  const isOfHub = Math.max(from.users.length, to.needs.length) > MOST_CURVES;
  if (x2 > x1 && !isOfHub) return `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
  return `M${x1} ${y1}h12V${to.y - (STEP_Y - BOX.height) / 2}H${x2 - 12}V${y2}h12`;
}

/** The nearest node in the direction (`dx`, `dy`). To the side, that is along an edge if there is one. */
export function neighbour(nodes, from, dx, dy) {
  const linked = dx ? from[dx > 0 ? "users" : "needs"] : [];
  const ahead = linked.length ? linked : [...nodes.values()].filter((node) => (node.x - from.x) * dx + (node.y - from.y) * dy > 0);
  const distance = (node) => Math.hypot(node.x - from.x, node.y - from.y);
  return ahead.reduce((best, node) => (distance(node) < distance(best) ? node : best), ahead[0]);
}
