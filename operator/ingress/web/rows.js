// The table of sandboxes. Rows are changed in place, so that focus and selection outlast a refresh.

import { now } from "./api.js";
import { explainReason, span } from "./wording.js";

/**
 * @typedef {object} Sandbox
 * @property {string} sandbox_id
 * @property {string} unique_id
 * @property {string} name
 * @property {?string} open_url
 * @property {string} status
 * @property {string} reason
 * @property {string} message
 * @property {boolean} suspended
 * @property {boolean} keeps_files
 * @property {?string} files_message
 * @property {boolean} has_workspace
 * @property {?string} start_command_failure
 * @property {?string} image
 * @property {Record<string, string>} metadata
 * @property {{cpu: ?string, memory: ?string}} limits
 * @property {string} created_at
 * @property {?string} last_activity
 * @property {?string} expires_at
 * @property {?string} ttl_ends_at
 * @property {?number} delete_after_idle_seconds
 */

/** @typedef {{element: HTMLElement, sandbox: Sandbox}} Row */

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 */
export const find = (selector, within = document) => /** @type {HTMLElement} */ (within.querySelector(selector));

/** @type {Map<string, Row>} */
const rows = new Map();

/**
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Shows a problem in a `.problem` element, or clears it.
 * @param {HTMLElement} place
 * @param {{text: string, detail?: string}} [problem]
 */
export function report(place, { text, detail = "" } = { text: "" }) {
  setText(find(".message", place), text);
  setText(find("details code", place), detail);
  find("details", place).hidden = !detail;
  if (text) place.scrollIntoView({ block: "nearest" });
}

/** @param {Sandbox} sandbox */
function phaseOf({ status, reason, suspended }) {
  if (suspended && ["Pausing", "Paused"].includes(reason)) return reason;
  if (suspended) return status === "Suspended" ? status : "Suspending";
  if (reason === "Suspended") return "Pending";
  return reason === "Idle" ? "Asleep" : status;
}

/**
 * When its lifetime ends, and whether it goes sooner if nobody uses it.
 * @param {Sandbox} sandbox
 */
function expiry({ ttl_ends_at: end, expires_at: first, delete_after_idle_seconds: idle }) {
  const until = (/** @type {string} */ time) => `in ${span(Date.parse(time) - now())}`;
  const isIdleFirst = idle && first && (!end || Date.parse(first) < Date.parse(end));
  return [end ? until(end) : isIdleFirst ? "not while in use" : "never", isIdleFirst ? `Deleted ${until(first)} if left unused` : ""];
}

/** @param {Row} row */
function fill({ element, sandbox }) {
  const { sandbox_id: id, reason, limits, last_activity: used, open_url: url } = sandbox;
  const phase = phaseOf(sandbox);
  const needsNoWords = reason !== "SaveFailed" && (sandbox.suspended || ["Running", "Idle", "Suspended"].includes(reason));
  const failure = needsNoWords ? sandbox.start_command_failure : null;
  const [expires, whenIdle] = expiry(sandbox);
  const texts = {
    ".name": id,
    ".resource": sandbox.name,
    ".phase": phase,
    ".metadata": Object.entries(sandbox.metadata).map((entry) => entry.join("=")).join(", "),
    ".why": failure ? "Its start command failed." : needsNoWords ? "" : explainReason(reason),
    ".cause code": failure ?? `${reason}: ${sandbox.message}`,
    ".age": span(now() - Date.parse(sandbox.created_at)).split(" ")[0],
    ".limits": [limits.cpu && `${limits.cpu} CPU`, limits.memory].filter(Boolean).join(", ") || "default",
    ".used": used ? `${span(now() - Date.parse(used)).split(" ")[0]} ago` : "not yet",
    ".expires": expires,
    ".when-idle": whenIdle,
    ".toggle": sandbox.suspended ? "Resume" : "Suspend",
  };
  for (const [selector, text] of Object.entries(texts)) setText(find(selector, element), text);
  find(".phase", element).dataset.phase = phase;
  find(".cause", element).hidden = !failure && (needsNoWords || reason === "Starting" || !sandbox.message);
  find(".extend", element).hidden = !sandbox.ttl_ends_at;
  for (const button of element.querySelectorAll("button")) button.ariaLabel = `${button.textContent} ${id}`;

  const canOpen = url !== null && !sandbox.suspended;
  for (const link of element.querySelectorAll("a")) {
    const { view } = link.dataset;
    if (view) link.ariaLabel = `${link.textContent} of ${id}`;
    if (canOpen) link.href = view ? `${url}#${view}` : url;
    else link.removeAttribute("href");
  }
}

/**
 * @param {Sandbox[]} sandboxes
 * @param {(row: Row) => void} prepare Gives a new row's buttons their work.
 */
export function show(sandboxes, prepare) {
  const listed = new Set(sandboxes.map((sandbox) => sandbox.unique_id));
  for (const [id, { element }] of rows) {
    if (listed.has(id)) continue;
    const neighbour = element.nextElementSibling ?? element.previousElementSibling;
    if (element.contains(document.activeElement)) (neighbour ? find(".toggle", neighbour) : find("#create input")).focus();
    element.remove();
    rows.delete(id);
  }
  for (const [index, sandbox] of sandboxes.entries()) {
    let row = rows.get(sandbox.unique_id);
    if (!row) {
      const template = /** @type {HTMLTemplateElement} */ (find("#row"));
      row = { element: find("tr", document.importNode(template.content, true)), sandbox };
      prepare(row);
      find("#rows").insertBefore(row.element, find("#rows").children[index] ?? null);
      rows.set(sandbox.unique_id, row);
    }
    row.sandbox = sandbox;
    fill(row);
  }
  find("#sandboxes").hidden = sandboxes.length === 0;
}
