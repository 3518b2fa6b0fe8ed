// The fleet page: signing in and out, the forms, and keeping the list up to date. All that the server says is text.

import * as api from "./api.js";
import { openDetails, refreshDetails } from "./details.js";
import { act, confirmed, isWrongKey, readFields, requestOf } from "./forms.js";
import { find, report, setText, show } from "./rows.js";
import { showSnapshots } from "./snapshots.js";
import { describeUsage } from "./wording.js";

const REFRESH_MS = 1500;
/** A press this soon after another is a double click or a held key, and must not undo the first. */
const REPEAT_MS = 500;

const signInForm = /** @type {HTMLFormElement} */ (find("#sign-in"));
const createForm = /** @type {HTMLFormElement} */ (find("#create"));
const extendDialog = /** @type {HTMLDialogElement} */ (find("#extend"));
const extendForm = /** @type {HTMLFormElement} */ (find("form", extendDialog));
const filter = /** @type {HTMLInputElement} */ (find("#filter"));

/** The cursors of the pages after the first, up to the one that is shown. */
let cursors = /** @type {string[]} */ ([]);
let latestRefresh = 0;
let timer = 0;

/** @param {boolean} signedIn */
function showSignedIn(signedIn) {
  const changed = signInForm.hidden !== signedIn || find("#fleet").hidden === signedIn;
  signInForm.hidden = signedIn;
  find("#fleet").hidden = find("#sign-out").hidden = !signedIn;
  if (changed) find("input", signedIn ? createForm : signInForm).focus();
}

/** @param {string} [why] */
function showSignedOut(why = "") {
  latestRefresh++;
  api.forgetKey();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close("");
  for (const selector of ["#count", "#offline"]) setText(find(selector), "");
  report(find(".problem", createForm));
  report(find("#problem"), { text: why });
  [cursors, filter.value] = [[], ""];
  show([], prepare);
  showSnapshots([]);
  showSignedIn(false);
}

async function refresh() {
  const number = ++latestRefresh;
  clearTimeout(timer);
  if (!api.hasKey()) return showSignedIn(false);
  const wanted = filter.value.split(",").map((entry) => entry.trim()).filter((entry) => entry.includes("="));
  const list = await api.list(cursors.at(-1) ?? "", wanted).catch((error) => error);
  if (number !== latestRefresh) return;
  if (isWrongKey(list)) return showSignedOut("That is not a fleet key, or it has been changed.");
  const failed = list instanceof Error;
  setText(find("#offline"), failed ? "The list cannot be refreshed. This page keeps trying." : "");
  if (!failed) {
    show(list.sandboxes, prepare);
    showSnapshots(list.snapshots);
    showPaging(list);
    refreshDetails(list.snapshots);
    setText(find("#count"), describeUsage(list.usage, list.limit));
    showSignedIn(true);
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

/** @param {{count: number, next_cursor: ?string, usage: {sandboxes: number}}} list */
function showPaging({ count, next_cursor: next, usage }) {
  find("#empty").hidden = usage.sandboxes > 0;
  find("#browse").hidden = usage.sandboxes === 0 && !filter.value;
  find("#no-match").hidden = usage.sandboxes === 0 || count > 0;
  find("#previous").hidden = cursors.length === 0;
  find("#next").hidden = next === null;
  find("#next").onclick = () => next && next !== cursors.at(-1) && goToPage([...cursors, next]);
}

/** @param {string[]} pages */
function goToPage(pages) {
  cursors = pages;
  refresh();
}

/** @param {import("./rows.js").Row} row */
function prepare(row) {
  const { element, sandbox: { sandbox_id: name, unique_id: id } } = row;
  const path = `sandboxes/${id}`;
  const [toggle, remove] = [find(".toggle", element), find(".delete", element)];

  let pressedAt = -Infinity;
  toggle.onclick = async (event) => {
    const { suspended, keeps_files: keepsFiles, has_workspace: keepsHome } = row.sandbox;
    const isRepeat = event.detail > 1 || event.timeStamp - pressedAt < REPEAT_MS;
    pressedAt = event.timeStamp;
    if (isRepeat) return;
    const loss = `It is not being saved, so its files ${keepsHome ? "outside the home folder " : ""}will be lost.`;
    if (suspended || keepsFiles || (await confirmed("Suspend", name, loss))) {
      act(toggle, element, () => api.call("POST", `${path}/${suspended ? "resume" : "suspend"}`));
    }
  };
  remove.onclick = async () => {
    if (await confirmed("Delete", name, "Its files will be lost.")) act(remove, element, () => api.call("DELETE", path));
  };
  find(".manage", element).onclick = () => openDetails(row);
  find(".extend", element).onclick = () => {
    setText(find("strong", extendDialog), name);
    extendForm.reset();
    report(find(".problem", extendForm));
    extendForm.onsubmit = (event) => {
      event.preventDefault();
      act(find(".primary", extendForm), extendForm, () => extend(row, path));
    };
    extendDialog.showModal();
  };
}

/**
 * @param {import("./rows.js").Row} row
 * @param {string} path
 */
async function extend(row, path) {
  const before = row.sandbox.ttl_ends_at;
  const extended = await api.call("POST", `${path}/extend`, readFields(extendForm));
  if (extended.ttl_ends_at !== before) extendDialog.close();
  else report(find(".problem", extendForm), { text: "It already lasts longer than that, so nothing was changed." });
}

signInForm.onsubmit = (event) => {
  event.preventDefault();
  const { key = "" } = readFields(signInForm);
  signInForm.reset();
  if (!/^[ -~]+$/.test(key)) return showSignedOut("That is not a fleet key, which has only ASCII characters.");
  api.keepKey(key);
  report(find("#problem"));
  refresh();
};

createForm.onsubmit = (event) => {
  event.preventDefault();
  const [button, place, wanted] = [find("button", createForm), find(".problem", createForm), readFields(createForm)];
  if (button.ariaDisabled) {
    const isRepeat = JSON.stringify(wanted) === createForm.dataset.creating;
    if (!isRepeat) report(place, { text: "This was not created, as another was still starting. Press Create again." });
    return;
  }
  createForm.dataset.creating = JSON.stringify(wanted);
  act(button, createForm, async () => {
    await api.call("POST", "sandboxes", { ...requestOf(wanted, false), fail_if_exists: true });
    // What was typed meanwhile is for the next one.
    if (JSON.stringify(readFields(createForm)) === createForm.dataset.creating) createForm.reset();
  });
};

/** @param {?string} [signIns] */
async function signOut(signIns) {
  const failure = await api.signOut(signIns).catch((error) => error);
  // A key that has been changed took its links along.
  if (!failure || isWrongKey(failure)) return showSignedOut();
  const text = "You are still signed in, as the sandboxes that you opened could not be signed out. Try again.";
  report(find("#problem"), { text, detail: failure.message });
}

find("#sign-out").onclick = () => signOut();
addEventListener("storage", ({ key, oldValue, newValue }) => {
  if (key === api.SIGN_INS_ITEM && newValue === null && api.hasKey()) signOut(oldValue);
});
find(".cancel", extendDialog).onclick = () => extendDialog.close();
setText(find("#empty code"), new URL("mcp", location.href).href);
filter.oninput = () => goToPage([]);
find("#previous").onclick = () => goToPage(cursors.slice(0, -1));
addEventListener(api.REFRESH, refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
