// Shows the active tab of the sandbox's browser, and lets a person use it. This file has the tabs and the toolbar.

import "./pointer.js";
import { element, focusPage, keyboard, make } from "./elements.js";
import { showKeyboard } from "./keyboard.js";
import { showCondition, showError, showToast } from "./notice.js";
import { focusPrompt, showPromptOf, showSuggestions } from "./prompts.js";
import { askAgent, askPage, connect, inOrder, show } from "./remote.js";

/** @typedef {import("./remote.js").State} State */
/** @typedef {import("./remote.js").ActiveTab} ActiveTab */

/** @type {Record<string, string | undefined>} */
const FAILURES = {
  "net::ERR_CONNECTION_REFUSED": "nothing answers at that address",
  "net::ERR_CONNECTION_TIMED_OUT": "the site did not answer in time",
  "net::ERR_NAME_NOT_RESOLVED": "no site of that name was found",
  "net::ERR_INTERNET_DISCONNECTED": "the sandbox has no network",
  "net::ERR_FILE_NOT_FOUND": "there is no such file",
  "net::ERR_INVALID_AUTH_CREDENTIALS": "it asks for a password",
};

const address = /** @type {HTMLInputElement} */ (element("address"));

/** @type {ActiveTab | null | undefined} */
let active;
/** @type {string | undefined} The tab that the toolbar acts on. A command's answer names it before the state does. */
let current;
/** The address bar holds what the person typed, which the state must not replace. */
let isEditing = false;
let onConnected = () => {};
/** @type {Promise<unknown>} The toolbar's commands run in order, so an address typed after "+" opens in the new tab. */
let commands = new Promise((resolve) => (onConnected = () => resolve(null)));

/** @param {() => unknown} run */
function command(run) {
  showToast();
  const done = (commands = commands.then(run).catch(showError));
  // Keys that follow are meant for the tab that the command leads to.
  inOrder(() => done);
}

async function openTab() {
  show((current = await askAgent("openTab")));
}

/** @param {{url: string} | {history: "back" | "forward" | "reload"}} destination */
function navigate(destination) {
  // A slow site must not hold up the commands that follow.
  if (current) askAgent("navigate", { tab: current, ...destination }).catch(showError);
}

/** @param {"back" | "forward" | "reload"} history */
const traverse = (history) => command(() => navigate({ history }));
const stop = () => askPage("Page.stopLoading");

/** @param {string} tab */
function makeTab(tab) {
  const activate = async () => {
    await askAgent("activateTab", { tab });
    show((current = tab));
  };
  const name = make("button", { role: "tab" });
  name.onclick = () => {
    isEditing = false;
    command(activate);
    focusPage();
  };
  const close = make("button", { className: "close", ariaLabel: "Close tab", title: "Close tab" }, "×");
  close.onclick = () => {
    command(() => askAgent("closeTab", { tab }));
    focusPage();
  };
  return make("div", { id: `tab-${tab}`, className: "tab" }, name, close);
}

/**
 * Keeps the elements of the tabs that stay, and with them the focus and a click in progress.
 * @param {State["tabs"]} tabs
 */
function drawTabs(tabs) {
  const list = element("tabs");
  for (const drawn of [...list.children]) if (!tabs.some(({ id }) => drawn.id === `tab-${id}`)) drawn.remove();
  for (const { id, title, url } of tabs) {
    const drawn = element(`tab-${id}`) ?? list.appendChild(makeTab(id));
    const name = /** @type {HTMLElement} */ (drawn.firstElementChild);
    const label = url === "about:blank" && (!title || title === url) ? "Empty tab" : title || url;
    if (name.textContent !== label) name.textContent = label;
    if (id === current && name.ariaSelected !== "true") drawn.scrollIntoView({ block: "nearest", inline: "nearest" });
    Object.assign(name, { title: url, ariaSelected: String(id === current) });
  }
}

/** @returns {import("./notice.js").Notice | undefined} */
function conditionOfTab() {
  if (!active) return { text: "No tab is open. Type an address, or open a tab." };
  const { id, url, failure, waitingFor, focus } = active;
  const reload = { label: "Reload", run: () => traverse("reload") };
  const fault = (/** @type {string} */ text) => ({ text, isError: true, remedy: reload });
  if (active.dialog || active.challenge) return undefined;
  if (waitingFor !== null) {
    const site = /^https?:\/\/(?:[^/]*@)?([^/]+)/.exec(waitingFor)?.[1] ?? "the page";
    return { text: `Waiting for ${site}…`, remedy: { label: "Stop", run: stop } };
  }
  if (active.hasCrashed) return fault("This tab has crashed, perhaps for lack of memory.");
  if (active.isStuck) return fault("This page is not responding.");
  if (failure && failure in FAILURES) return fault(`Cannot open ${url}: ${FAILURES[failure]} (${failure}).`);
  if (failure) return fault(`Cannot open ${url}: ${failure}.`);
  if (!focus?.suggestions.length) return undefined;
  const remedy = { label: "Show them", run: () => showSuggestions(id, focus.suggestions) };
  return { text: "This field has suggestions.", remedy };
}

/** @param {State} [state] */
function draw(state) {
  const before = active;
  active = state?.active;
  current = active?.id;
  showPromptOf(active);
  element("toolbar").classList.toggle("loading", Boolean(active?.isLoading));
  if (!state) return;
  onConnected();
  drawTabs(state.tabs);
  showCondition(conditionOfTab());
  const url = (active?.waitingFor ?? active?.url ?? "").replace(/^about:blank$/, "");
  if (!isEditing && address.value !== url) {
    address.value = url;
    if (document.activeElement === address) address.select();
  }
  // A phone shows its keyboard for any mode but "none".
  if (active?.focus && active.focus.inputMode !== before?.focus?.inputMode) keyboard.inputMode = active.focus.inputMode;
  if (!before && document.activeElement === document.body && window === parent) focusPage();
}

address.onfocus = () => address.select();
address.oninput = () => {
  isEditing = true;
  address.ariaInvalid = null;
};
address.addEventListener("keydown", ({ key }) => key === "Escape" && focusPage());
keyboard.addEventListener("focus", () => {
  [isEditing, address.ariaInvalid] = [false, null];
});
element("go").onsubmit = (event) => {
  event.preventDefault();
  const typed = address.value;
  if (!typed.trim()) return;
  command(async () => {
    const url = await askAgent("completeAddress", { typed }).catch((error) => {
      address.ariaInvalid = "true";
      throw error;
    });
    if (!current) await openTab();
    navigate({ url });
    if (address.value === typed && document.activeElement === address) focusPage();
  });
};
element("back").onclick = () => traverse("back");
element("forward").onclick = () => traverse("forward");
element("reload").onclick = () => traverse("reload");
element("show-keyboard").onclick = showKeyboard;
element("new-tab").onclick = () => {
  command(openTab);
  [isEditing, address.value] = [true, ""];
  address.focus();
};

/** @type {Record<string, (() => void) | undefined>} */
const SHORTCUTS = {
  "Control+KeyL": () => address.focus(),
  "Control+KeyR": () => traverse("reload"),
  "F5": () => traverse("reload"),
  "F6": () => address.focus(),
  "Alt+ArrowLeft": () => traverse("back"),
  "Alt+ArrowRight": () => traverse("forward"),
};
document.addEventListener(
  "keydown",
  (event) => {
    // On a Mac, Option with an arrow moves by a word.
    const alt = event.altKey ? (/Mac/.test(navigator.platform) ? "Option+" : "Alt+") : "";
    const control = event.ctrlKey || event.metaKey ? "Control+" : "";
    const run = SHORTCUTS[`${control}${alt}${event.shiftKey ? "Shift+" : ""}${event.code}`];
    if (!run) return;
    event.preventDefault();
    event.stopPropagation();
    run();
  },
  { capture: true },
);
addEventListener("enterview", () => focusPrompt() || focusPage());
connect(draw);
