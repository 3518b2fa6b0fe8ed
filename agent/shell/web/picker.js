// The list of the sandbox's terminals, which is read each time that it opens.

import { address } from "./connection.js";

/** @typedef {{ working_dir: string, created_at: string, current_command: string | null }} Listed */

const menu = /** @type {HTMLElement} */ (document.getElementById("picker"));
const list = /** @type {HTMLElement} */ (document.getElementById("terminals"));
const note = /** @type {HTMLElement} */ (document.getElementById("picker-note"));

/** @returns {Promise<[string, Listed][]>} By id, oldest first. A failure's `cause` is the HTTP status, if any. */
export async function readTerminals() {
  const answer = await fetch(address("terminal/sessions"), { signal: AbortSignal.timeout(30_000) });
  const { data, message } = await answer.json().catch(() => ({}));
  if (!answer.ok) throw new Error(message ?? `status ${answer.status}`, { cause: answer.status });
  return Object.entries(data.sessions).sort(([, a], [, b]) => a.created_at.localeCompare(b.created_at));
}

/**
 * @param {() => string | null} currentId
 * @param {(id: string) => void} pick
 */
export function setUpPicker(currentId, pick) {
  /** @param {[string, Listed]} terminal */
  function row([id, { working_dir: folder, created_at: created, current_command: command }]) {
    const [item, button, title, detail] = ["li", "button", "code", "small"].map((tag) => document.createElement(tag));
    const isCurrent = id === currentId();
    title.textContent = command === null ? "At the prompt" : command || "Running";
    const opened = new Date(created).toLocaleTimeString([], { timeStyle: "short" });
    detail.textContent = `${isCurrent ? "This terminal" : id.slice(0, 8)} · opened ${opened} · ${folder}`;
    button.ariaCurrent = isCurrent ? "true" : null;
    button.append(title, detail);
    button.addEventListener("click", () => {
      menu.hidePopover();
      pick(id);
    });
    item.append(button);
    return item;
  }

  menu.addEventListener("toggle", async () => {
    list.replaceChildren();
    if (!menu.matches(":popover-open")) return;
    note.textContent = "Loading…";
    try {
      list.replaceChildren(...(await readTerminals()).map(row));
      note.textContent = list.childElementCount ? "" : "No terminal is open.";
    } catch (error) {
      note.textContent = `The terminals cannot be read: ${/** @type {Error} */ (error).message}`;
    }
  });
}
