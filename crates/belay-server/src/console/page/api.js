// Reads the server's JSON, once or again and again.

/** The answer's text. An error has the server's `status`, if it answered. */
export async function read(view, query = {}) {
  // From the origin: `fetch` refuses a relative address if the page's own has a key in it.
  const response = await fetch(`${location.origin}/console/api/${view}?${new URLSearchParams(query)}`, { cache: "no-store" });
  if (response.ok) return response.text();
  const why = {
    401: "The access key is wrong or revoked. Reload the page to give another.",
    404: "It does not exist, or this key cannot see it.",
  };
  throw Object.assign(new Error(why[response.status] ?? `The server answered ${response.status}.`), { status: response.status });
}

/** Reads `page.source()` while the tab is visible, and tells of each change. Returns a function that stops it. */
export function watch(page, onData, onTrouble) {
  let [timer, last, data, isStopped] = [];
  async function poll() {
    const began = performance.now();
    if (!document.hidden || !last) {
      const text = await read(...page.source()).catch((error) => error);
      if (isStopped) return;
      const isTrouble = text instanceof Error;
      onTrouble(isTrouble ? (text.status ? text.message : "The server does not answer. Trying again.") : "");
      // Asking again would bring up the browser's prompt again.
      if (text.status === 401) return;
      if (!isTrouble && text !== last) onData((data = JSON.parse((last = text))));
    }
    // However large the answer, one tab keeps the server busy for a small share of the time.
    const pause = data && page.isBusy(data) ? 700 : 2000;
    timer = setTimeout(poll, Math.max(pause, 3 * (performance.now() - began)));
  }
  poll();
  return () => {
    isStopped = true;
    clearTimeout(timer);
  };
}
