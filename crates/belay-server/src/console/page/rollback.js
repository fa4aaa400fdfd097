// Tells a rollback's updates from those that it undoes: CloudFormation's statuses for a resource are the same for both.

const RESTORING = { UPDATE_IN_PROGRESS: "ROLLBACK_IN_PROGRESS", UPDATE_COMPLETE: "ROLLED_BACK" };

const restoring = (each) => ({ ...each, status: RESTORING[each.status] ?? each.status });

/** An operation's events, oldest first, and the position of the one that turned it back, or -1. */
function course({ stack, events, history }, serial) {
  const startOf = (entry) => (entry ? Date.parse(entry.started) : Infinity);
  const [began, next] = [history.find((each) => each.serial === serial), history.find((each) => each.serial > serial)].map(startOf);
  const own = events.filter((event) => began <= Date.parse(event.time) && Date.parse(event.time) < next).reverse();
  return { own, turn: own.findIndex((event) => event.logical_id === stack.name && event.status.endsWith("ROLLBACK_IN_PROGRESS")) };
}

function resources(data) {
  const { own, turn } = course(data, data.stack.serial);
  if (turn < 0) return data.resources;
  const restored = new Set(own.slice(turn).map((event) => event.logical_id));
  return data.resources.map((each) => (restored.has(each.logical_id) ? restoring(each) : each));
}

function spans(data, serial) {
  const { own, turn } = course(data, serial);
  // Spans are timed from the operation's first event, which may be older than those that the server sends.
  const isCut = data.event_count > data.events.length && own[0] === data.events.at(-1);
  if (turn < 0 || isCut) return data.timeline.spans;
  const offset = Date.parse(own[turn].time) - Date.parse(own[0].time);
  return data.timeline.spans.map((span) => (span.start >= offset ? restoring(span) : span));
}

/** The stack's data with what was restored marked so. `serial` is of the timeline's operation, if not the latest. */
export const markRestored = (data, serial) => ({
  ...data,
  resources: resources(data),
  timeline: { ...data.timeline, spans: spans(data, serial || data.stack.serial) },
});
