// The fleet page's calls, and what it keeps in the browser to make them.

const KEY_ITEM = "sandyard-fleet-key";
/** The sign-ins whose links may still work. They are no secret, and outlast the tab so that any tab can end them. */
export const SIGN_INS_ITEM = "sandyard-fleet-sign-ins";
/** An event for the window, which has the lists read again. */
export const REFRESH = "sandyard-refresh";
const PAGE_SIZE = "100";
const SIGN_IN_RENEWAL_S = 6 * 3600;
const LIST_TIMEOUT_MS = 6000;
const CHANGE_TIMEOUT_MS = 45_000;

/** The server's clock less this one's. */
let clockOffset = 0;

export class CallError extends Error {
  /**
   * @param {number} status It is 0 if no answer came.
   * @param {string} message
   * @param {string} hint
   */
  constructor(status, message, hint) {
    super(message);
    this.hint = hint;
    this.status = status;
  }
}

export const now = () => Date.now() + clockOffset;
export const hasKey = () => sessionStorage.getItem(KEY_ITEM) !== null;
export const forgetKey = () => sessionStorage.removeItem(KEY_ITEM);
/** @param {string} key */
export const keepKey = (key) => sessionStorage.setItem(KEY_ITEM, key);

/**
 * @param {string} method
 * @param {string} path Below `api/`.
 * @param {object} [body]
 * @param {number} [timeout]
 */
export async function call(method, path, body, timeout = CHANGE_TIMEOUT_MS) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(KEY_ITEM)}` };
  const request = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(timeout) };
  // Without `no-store`, a browser queues a call behind one for the same address that hangs.
  const response = await fetch(`api/${path}`, { ...request, cache: "no-store" }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  const offset = Date.parse(response?.headers.get("Date") ?? "") - Date.now();
  if (Math.abs(offset - clockOffset) > 5000) clockOffset = offset;
  if (response?.ok && answer) return answer;
  throw new CallError(response && !response.ok ? response.status : 0, answer?.message ?? "", answer?.hint ?? "");
}

/**
 * @param {?string} stored
 * @returns {number[]} Each is the second at which its links expire.
 */
const liveSignIns = (stored) => (stored ?? "").split(",").map(Number).filter((expiry) => expiry > now() / 1000);

/**
 * One page of sandboxes, and all snapshots.
 * @param {string} cursor
 * @param {string[]} metadata Each is `name=value`.
 */
export async function list(cursor, metadata) {
  let signIn = Math.max(...liveSignIns(localStorage.getItem(SIGN_INS_ITEM)));
  if (signIn < now() / 1000 + SIGN_IN_RENEWAL_S) {
    signIn = (await call("POST", "sign-in", {}, LIST_TIMEOUT_MS)).sign_in;
    localStorage.setItem(SIGN_INS_ITEM, [...liveSignIns(localStorage.getItem(SIGN_INS_ITEM)), signIn].join());
  }
  const query = new URLSearchParams({ sign_in: String(signIn), page_size: PAGE_SIZE, cursor });
  for (const entry of metadata) query.append("metadata", entry);
  const read = (/** @type {string} */ path) => call("GET", path, undefined, LIST_TIMEOUT_MS);
  const [page, { snapshots }] = await Promise.all([read(`sandboxes?${query}`), read("snapshots")]);
  return { ...page, snapshots };
}

/**
 * Ends every cookie, link and socket that came from this browser's lists.
 * @param {?string} [stored]
 */
export async function signOut(stored = localStorage.getItem(SIGN_INS_ITEM)) {
  await call("POST", "sign-out", { sign_ins: liveSignIns(stored) });
  forgetKey();
  localStorage.removeItem(SIGN_INS_ITEM);
}
