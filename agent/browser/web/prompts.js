// What Chromium draws outside the page's picture: dialogs, password prompts, pickers and lists. The tabs and the
// toolbar stay usable while one is open.

import { addressOf } from "./connection.js";
import { element, focusPage, make } from "./elements.js";
import { showError } from "./notice.js";
import { askAgent } from "./remote.js";

/** @typedef {import("./remote.js").ActiveTab} ActiveTab */
/**
 * @typedef {object} Prompt
 * @property {string} question
 * @property {HTMLElement[]} [fields]
 * @property {() => unknown} [accept] Without it there is no OK button.
 * @property {() => unknown} [dismiss] Without it there is no Cancel button.
 * @property {boolean} [mayFail] It stays open until `accept` has succeeded.
 */

const dialog = /** @type {HTMLDialogElement} */ (element("prompt"));
const note = element("prompt-note");

/** @type {Prompt | undefined} */
let open;
/** Tells the browser's prompts apart. It is empty for one that the person asked for. */
let openKey = "";
/** Meanwhile the state may still hold the prompt that was answered. */
let isAnswering = false;

/** @type {(prompt: Prompt, key?: string) => void} */
function show(prompt, key = "") {
  [open, openKey] = [prompt, key];
  element("question").textContent = prompt.question;
  element("fields").replaceChildren(...(prompt.fields ?? []));
  element("accept").hidden = !prompt.accept;
  element("dismiss").hidden = !prompt.dismiss;
  element("shade").hidden = false;
  note.textContent = "";
  dialog.show();
  focusPrompt();
}

/** Returns whether there is a prompt to take the focus. */
export function focusPrompt() {
  if (!open) return false;
  const first = ["[aria-selected=true]:enabled", "input, [role=option]:enabled", "#accept:not([hidden])", "#dismiss"];
  const found = first.map((selector) => /** @type {HTMLElement | null} */ (dialog.querySelector(selector)));
  found.find(Boolean)?.focus();
  return true;
}

function close() {
  if (!open) return;
  const hadFocus = dialog.contains(document.activeElement) || document.activeElement === document.body;
  [open, openKey, element("shade").hidden] = [undefined, "", true];
  dialog.close();
  element("fields").replaceChildren();
  if (hadFocus) focusPage();
}

/**
 * @param {(() => unknown) | undefined} reply
 * @param {boolean} [mayFail]
 */
async function answer(reply, mayFail) {
  if (!reply || isAnswering) return;
  isAnswering = true;
  if (!mayFail) close();
  try {
    await reply();
    close();
  } catch (error) {
    if (open) note.textContent = /** @type {Error} */ (error).message;
    else showError(/** @type {Error} */ (error));
  }
  isAnswering = false;
}

element("prompt-form").onsubmit = (event) => {
  event.preventDefault();
  answer(open?.accept, open?.mayFail);
};
const dismiss = () => answer(open?.dismiss ?? open?.accept);
element("dismiss").onclick = element("shade").onclick = dismiss;
dialog.addEventListener("keydown", ({ key }) => key === "Escape" && dismiss());

/** @type {(tab: string, asked: NonNullable<ActiveTab["dialog"]>) => Prompt} */
function scriptDialog(tab, { kind, message, defaultText }) {
  const input = make("input", { ariaLabel: "Answer", value: defaultText });
  input.onfocus = () => input.select();
  const reply = (/** @type {boolean} */ accept) => () => askAgent("answerDialog", { tab, accept, text: input.value });
  return {
    question: kind === "beforeunload" ? "Leave this page? Changes that you made may not be saved." : message,
    fields: kind === "prompt" ? [input] : [],
    accept: reply(true),
    dismiss: kind === "alert" ? undefined : reply(false),
  };
}

/** @type {(tab: string, challenge: NonNullable<ActiveTab["challenge"]>) => Prompt} */
function signIn(tab, { origin, realm }) {
  const name = make("input", { autocomplete: "off", autocapitalize: "off" });
  const password = make("input", { type: "password", autocomplete: "off" });
  return {
    question: `Sign in to ${origin}${realm && ` (${realm})`}. The page is then loaded again.`,
    fields: [make("label", {}, "Username", name), make("label", {}, "Password", password)],
    accept: () => askAgent("signIn", { tab, credentials: { origin, username: name.value, password: password.value } }),
    dismiss: () => askAgent("signIn", { tab }),
  };
}

/**
 * Returns the file's path in the sandbox.
 * @param {File} file
 */
async function upload(file) {
  note.textContent = `Sending ${file.name}…`;
  const address = addressOf("browser-ui/files");
  address.searchParams.set("name", file.name);
  const response = await fetch(address, { method: "POST", body: file }).catch(() => {});
  const reply = await response?.json().catch(() => {});
  if (!response?.ok) throw new Error(`${file.name} was not sent: ${reply?.message ?? "the connection failed"}.`);
  return reply.data;
}

/** @type {(tab: string, request: NonNullable<ActiveTab["fileRequest"]>) => Prompt} */
function filePicker(tab, { multiple, node }) {
  const dismiss = () => askAgent("giveFiles", { tab, paths: [] });
  if (node === null) return { question: "This page asks for a file in a way that works only on the desktop.", dismiss };
  const own = make("input", { type: "file", multiple, onchange: () => answer(accept, true) });
  const path = make("input", { placeholder: "~/Downloads/report.pdf", autocapitalize: "off", spellcheck: false });
  const accept = async () => {
    const files = [...(own.files ?? [])];
    const paths = [];
    own.value = "";
    for (const file of files) paths.push(await upload(file));
    if (!files.length) paths.push(path.value.trim());
    await askAgent("giveFiles", { tab, paths });
  };
  const fields = [make("label", {}, "From this device", own), make("label", {}, "Or a path in the sandbox", path)];
  return { question: `The page asks for ${multiple ? "files" : "a file"}.`, fields, accept, dismiss, mayFail: true };
}

/**
 * The arrow keys move through it, and typing goes to the option that starts so.
 * @param {import("./remote.js").Option[]} options
 * @param {(value: string) => unknown} choose
 */
function listbox(options, choose) {
  const list = make("div", { role: "listbox", ariaLabel: "Options" });
  options.forEach(({ value, label, group, selected = false, disabled = false }, at) => {
    if (group && group !== options[at - 1]?.group) list.append(make("small", {}, group));
    const onclick = () => answer(() => choose(value));
    const state = { ariaSelected: `${selected}`, disabled };
    list.append(make("button", { type: "button", role: "option", tabIndex: -1, onclick, ...state }, label));
  });
  let [typed, typedAt] = ["", 0];
  list.onkeydown = (event) => {
    const enabled = [...list.querySelectorAll("button")].filter((option) => !option.disabled);
    const at = enabled.findIndex((option) => option === document.activeElement);
    /** @type {number | undefined} */
    let next = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: enabled.length - 1 }[event.key];
    if (event.timeStamp - typedAt > 1000) typed = "";
    if (event.key.length === 1 && (typed || event.key !== " ")) {
      [typed, typedAt] = [typed + event.key.toLowerCase(), event.timeStamp];
      next = enabled.findIndex((option) => option.textContent?.toLowerCase().startsWith(typed));
    }
    if (next === undefined) return;
    event.preventDefault();
    enabled[next]?.focus();
  };
  return list;
}

/** @type {(tab: string, picker: import("./remote.js").Picker) => Prompt} */
function valuePicker(tab, { type, options, ...attributes }) {
  const choose = (/** @type {string | null} */ value) => askAgent("pick", { tab, value });
  const dismiss = () => choose(null);
  if (options) return { question: "Choose an option.", fields: [listbox(options, choose)], dismiss };
  const input = make("input", { type, ariaLabel: "Value", ...attributes });
  const what = type === "datetime-local" ? "date and time" : type;
  return { question: `Choose a ${what}.`, fields: [input], accept: () => choose(input.value), dismiss };
}

/**
 * Opens or closes the prompt that the tab waits on.
 * @param {ActiveTab | null | undefined} active
 */
export function showPromptOf(active) {
  if (isAnswering) return;
  const { id = "", dialog: asked, challenge, fileRequest, focus } = active ?? {};
  const subject = asked ?? challenge ?? fileRequest ?? focus?.picker;
  const key = subject ? JSON.stringify([id, subject]) : "";
  if (key === openKey) return;
  if (asked) show(scriptDialog(id, asked), key);
  else if (challenge) show(signIn(id, challenge), key);
  else if (fileRequest) show(filePicker(id, fileRequest), key);
  else if (focus?.picker) show(valuePicker(id, focus.picker), key);
  else close();
}

/** @type {(tab: string, options: import("./remote.js").Option[]) => void} */
export function showSuggestions(tab, options) {
  show(valuePicker(tab, { type: "select", options }));
}

/**
 * For a browser that lets no script read the clipboard.
 * @param {(text: string) => void} paste
 */
export function askForPaste(paste) {
  const input = make("input", { ariaLabel: "Text to paste", autocomplete: "off" });
  show({ question: "Paste your text here.", fields: [input], accept: () => paste(input.value), dismiss: () => {} });
}
