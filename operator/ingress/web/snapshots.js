// The table of snapshots.

import * as api from "./api.js";
import { act, confirmed, copyOf } from "./forms.js";
import { find, setText } from "./rows.js";
import { size, span } from "./wording.js";

/**
 * @typedef {object} Snapshot
 * @property {string} snapshot_id
 * @property {?string} name
 * @property {string} sandbox_id
 * @property {boolean} ready
 * @property {?number} size_bytes
 * @property {string} created_at
 * @property {?string} expires_at
 */

/** @type {Map<string, HTMLElement>} */
const rows = new Map();

/** @param {Snapshot} snapshot */
export const titleOf = (snapshot) => snapshot.name ?? snapshot.snapshot_id;
/** @param {Snapshot} snapshot */
export const ageOf = (snapshot) => span(api.now() - Date.parse(snapshot.created_at)).split(" ")[0];

/** @param {Snapshot} snapshot */
function addRow(snapshot) {
  const element = find("tr", copyOf("#snapshot-row"));
  const [use, remove] = [find(".use", element), find(".delete", element)];
  use.ariaLabel = `New sandbox from ${titleOf(snapshot)}`;
  use.onclick = () => {
    /** @type {HTMLInputElement} */ (find("#create [name=snapshot]")).value = snapshot.snapshot_id;
    find("#create details").setAttribute("open", "");
    find("#create input").focus();
  };
  remove.ariaLabel = `Delete snapshot ${titleOf(snapshot)}`;
  remove.onclick = async () => {
    if (await confirmed("Delete", titleOf(snapshot), "Sandboxes that came from this snapshot keep their files.")) {
      act(remove, element, () => api.call("DELETE", `snapshots/${snapshot.snapshot_id}`));
    }
  };
  find("#snapshot-rows").prepend(element);
  rows.set(snapshot.snapshot_id, element);
  return element;
}

/** @param {Snapshot[]} snapshots Oldest first. They are shown newest first. */
export function showSnapshots(snapshots) {
  const listed = new Set(snapshots.map((snapshot) => snapshot.snapshot_id));
  for (const [id, element] of rows) {
    if (listed.has(id)) continue;
    if (element.contains(document.activeElement)) find("#create input").focus();
    element.remove();
    rows.delete(id);
  }
  for (const snapshot of snapshots) {
    const element = rows.get(snapshot.snapshot_id) ?? addRow(snapshot);
    const texts = {
      ".name": titleOf(snapshot),
      ".resource": snapshot.name ? snapshot.snapshot_id : "",
      ".source": snapshot.sandbox_id,
      ".size": snapshot.ready ? size(snapshot.size_bytes ?? 0) : "being taken",
      ".age": ageOf(snapshot),
      ".expires": snapshot.expires_at ? `in ${span(Date.parse(snapshot.expires_at) - api.now())}` : "never",
    };
    for (const [selector, text] of Object.entries(texts)) setText(find(selector, element), text);
  }
  find("#snapshots").hidden = snapshots.length === 0;
}
