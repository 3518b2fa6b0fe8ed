// What a page can learn of its sandbox, with whichever credential opened the page.

/** @typedef {Record<string, Record<string, unknown> | undefined>} Capabilities */
/** @typedef {{ id: string, label: string, path: string, has: (capabilities: Capabilities) => unknown }} View */
/** @typedef {{ port: number, program: string | null, url: string }} Port */
/** @typedef {{ name: string, ports: Port[] | null }} Overview `ports` is null if the ticket opens only one page. */

const TIMEOUT_MS = 30_000;
const root = new URL("../../", import.meta.url);

/** @param {string} key */
const installed = (key) => (/** @type {Capabilities} */ all) => (all[key]?.status ?? "absent") !== "absent";

/** @type {View[]} */
const VIEWS = [
  { id: "desktop", label: "Desktop", path: "vnc/index.html", has: installed("computer") },
  { id: "browser", label: "Browser", path: "browser-ui", has: installed("browser") },
  { id: "terminal", label: "Terminal", path: "terminal", has: (all) => all.exec?.pty },
  { id: "vscode", label: "VS Code", path: "code-server/", has: installed("vscode") },
  { id: "jupyter", label: "Jupyter", path: "jupyter/lab", has: installed("jupyter") },
  { id: "docs", label: "API docs", path: "v1/docs", has: () => true },
];

/** @type {Record<string, string | undefined>} */
const OVERVIEWS = { desktop: "vnc/overview", browser: "browser-ui/overview", terminal: "terminal/overview" };

/**
 * The address of a path in the sandbox, with the page's own ticket.
 * @param {string} path
 */
export function address(path) {
  const url = new URL(path, root);
  const ticket = new URLSearchParams(location.search).get("ticket");
  if (ticket) url.searchParams.set("ticket", ticket);
  return url.href;
}

/** @param {string} path */
async function read(path) {
  const answer = await fetch(address(path), { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const body = await answer.json().catch(() => ({}));
  if (!answer.ok) throw new Error(body.message ?? `status ${answer.status}`, { cause: answer.status });
  return body;
}

/** @returns {Promise<Overview>} */
export const readOverview = () => read(OVERVIEWS[document.body.dataset.view ?? ""] ?? "overview");

/** The views that the image has. */
export async function readViews() {
  const { data } = await read("v1/capabilities");
  return VIEWS.filter((view) => view.has(data));
}

/**
 * Calls `attempt` until it succeeds, with growing pauses. A page that is out of sight waits.
 * @template T
 * @param {() => Promise<T>} attempt
 * @param {(error: Error) => unknown} [onFailure] Ends the attempts by throwing.
 * @returns {Promise<T>}
 */
export async function retry(attempt, onFailure) {
  for (let pause = 500; ; pause = Math.min(pause * 1.5, 5000)) {
    try {
      return await attempt();
    } catch (error) {
      onFailure?.(/** @type {Error} */ (error));
    }
    do await new Promise((resolve) => setTimeout(resolve, pause));
    while (document.hidden);
  }
}
