// The dialog for one sandbox: snapshot, restore and fork, its settings, and the hosts that it has tried.

import * as api from "./api.js";
import { act, confirmed, copyOf, readFields, requestOf } from "./forms.js";
import { find, report, setText } from "./rows.js";
import { ageOf, titleOf } from "./snapshots.js";
import { span } from "./wording.js";

/**
 * @typedef {object} Network
 * @property {string} egress
 * @property {{host: ?string, cidr: ?string, namespace: ?string, ports: number[], headerNames: string[]}[]} allow
 * @property {{host: string, port: ?number, outcome: string, count: number, last_seen: string, message: ?string}[]} recent_hosts
 * @property {?string} message
 */

const dialog = /** @type {HTMLDialogElement} */ (find("#details"));
const choice = /** @type {HTMLSelectElement} */ (find("#restore select"));
/** A snapshot of many gigabytes takes minutes. */
const SNAPSHOT_TIMEOUT_MS = 660_000;

/** @type {?import("./rows.js").Row} */
let shown = null;
let isReadingNetwork = false;

/** @param {import("./rows.js").Row} row */
export function openDetails(row) {
  shown = row;
  setText(find("#details-title"), row.sandbox.sandbox_id);
  for (const form of dialog.querySelectorAll("form")) {
    form.reset();
    report(find(".problem", form));
    setText(find(".success", form), "");
  }
  showNetwork({ egress: "", allow: [], recent_hosts: [], message: "" });
  dialog.showModal();
  dispatchEvent(new Event(api.REFRESH));
}

/** @param {import("./snapshots.js").Snapshot[]} snapshots */
export async function refreshDetails(snapshots) {
  const row = shown;
  if (!dialog.open || !row) return;
  const { sandbox } = row;
  const files = sandbox.keeps_files ? "All are saved." : (sandbox.files_message ?? "They are not being saved yet.");
  setText(find(".image", dialog), sandbox.image ?? "The default");
  setText(find(".files", dialog), files);

  const isOwn = (/** @type {import("./snapshots.js").Snapshot} */ it) => Number(it.sandbox_id === sandbox.sandbox_id);
  const ready = snapshots.filter((it) => it.ready).reverse().sort((one, other) => isOwn(other) - isOwn(one));
  if (ready.map((it) => it.snapshot_id).join() !== [...choice.options].map((option) => option.value).join()) {
    const picked = choice.value;
    choice.replaceChildren(...ready.map((it) => new Option("", it.snapshot_id, false, it.snapshot_id === picked)));
  }
  ready.forEach((it, index) => setText(choice.options[index], `${titleOf(it)}, of ${it.sandbox_id}, ${ageOf(it)} old`));
  find("#restore").hidden = ready.length === 0;

  if (isReadingNetwork) return;
  isReadingNetwork = true;
  const network = await api.call("GET", `sandboxes/${sandbox.unique_id}/network`).catch(() => null);
  isReadingNetwork = false;
  if (network && shown === row) showNetwork(network);
}

/** @param {Network} network */
function showNetwork({ egress, allow, recent_hosts: hosts, message }) {
  const rules = allow.map(({ host, cidr, namespace, ports, headerNames }) => {
    const place = host ?? cidr ?? `pods in ${namespace ?? "its namespace"}`;
    return `${place}${ports.length ? `:${ports}` : ""}${headerNames.length ? ` (adds ${headerNames.join(", ")})` : ""}`;
  });
  const open = [...(egress === "Internet" ? ["The Internet"] : []), ...rules].join(", ");
  setText(find(".rules", dialog), egress && (open || "Nothing"));

  const body = find("#hosts tbody");
  while (body.children.length > hosts.length) body.lastElementChild?.remove();
  while (body.children.length < hosts.length) body.append(find("tr", copyOf("#host-row")));
  hosts.forEach((entry, index) => {
    const line = body.children[index];
    const texts = {
      ".host": entry.port === null ? entry.host : `${entry.host}:${entry.port}`,
      ".why": entry.message ?? "",
      ".outcome": entry.outcome,
      ".count": String(entry.count),
      ".seen": `${span(api.now() - Date.parse(entry.last_seen)).split(" ")[0]} ago`,
    };
    for (const [selector, text] of Object.entries(texts)) setText(find(selector, line), text);
    find(".outcome", line).dataset.outcome = entry.outcome;
  });
  find("#hosts").hidden = hosts.length === 0;
  const none = message ? `None are known, as ${message}.` : "It has asked the gateway for no host yet.";
  setText(find("#no-hosts"), egress && hosts.length === 0 ? none : "");
}

/**
 * @param {string} selector
 * @param {(path: string, fields: Record<string, string>, name: string) => Promise<string>} work Says what was done.
 */
function onSubmit(selector, work) {
  const form = /** @type {HTMLFormElement} */ (find(selector));
  form.onsubmit = (event) => {
    event.preventDefault();
    const row = shown;
    if (!row) return;
    act(find("button", form), form, async () => {
      setText(find(".success", form), "");
      const done = await work(`sandboxes/${row.sandbox.unique_id}`, readFields(form), row.sandbox.sandbox_id);
      if (shown !== row || !done) return;
      form.reset();
      setText(find(".success", form), done);
    });
  };
}

onSubmit("#snapshot", async (path, fields) => {
  const snapshot = await api.call("POST", `${path}/snapshots`, fields, SNAPSHOT_TIMEOUT_MS);
  return `The snapshot “${titleOf(snapshot)}” was taken.`;
});
onSubmit("#restore", async (path, fields, name) => {
  if (!(await confirmed("Restore", name, "Its processes will end, and its present files will be lost."))) return "";
  const { status } = await api.call("POST", `${path}/restore`, fields, SNAPSHOT_TIMEOUT_MS);
  return status === "Pending" ? "Its files are being restored." : "Its files were restored.";
});
onSubmit("#fork", async (path, { count }) => {
  const { sandboxes } = await api.call("POST", `${path}/fork`, { count: Number(count) }, SNAPSHOT_TIMEOUT_MS);
  return `Created ${sandboxes.map((/** @type {{sandbox_id: string}} */ fork) => fork.sandbox_id).join(", ")}.`;
});
onSubmit("#change", async (path, fields) => {
  await api.call("PATCH", path, requestOf(fields, true));
  return "It was changed. New processes get the new variables.";
});
find(".close", dialog).onclick = () => dialog.close();
