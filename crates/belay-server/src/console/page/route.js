// Addresses. Each is a fragment, so the server has one page to serve and any view can be linked to.

export const address = (view, query) => `#/${view}${query ? `?${new URLSearchParams(query)}` : ""}`;

/** Whether the record with this id is an app's, or that of a CDK stack with its dependencies. */
export const isOfApp = (id) => /:stack\/(app:|[^/]*\+dependencies\/)/.test(id);

export function current() {
  const [, view, query] = location.hash.match(/^#\/(\w*)\??(.*)$/) ?? [];
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "stacks" };
}
