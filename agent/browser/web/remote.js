// The two connections to the sandbox. The agent's tells the state of the browser and takes commands. Chromium's own
// carries the picture of the active tab, and the mouse and keys.

import { Connection, addressOf } from "./connection.js";
import { screen } from "./elements.js";
import { showCondition, showError, showToast } from "./notice.js";

/** @typedef {{value: string, label: string, group?: string, selected?: boolean, disabled?: boolean}} Option */
/** @typedef {{type: string, options?: Option[], value?: string, min?: string, max?: string, step?: string}} Picker */
/**
 * @typedef {object} ActiveTab
 * @property {string} id
 * @property {string} url
 * @property {string | null} waitingFor An address that has not answered yet.
 * @property {boolean} isLoading
 * @property {string | null} failure
 * @property {boolean} hasCrashed
 * @property {boolean} isStuck
 * @property {{inputMode: string, picker: Picker | null, suggestions: Option[]} | null} focus
 * @property {{kind: string, message: string, defaultText: string} | null} dialog
 * @property {{origin: string, realm: string} | null} challenge
 * @property {{multiple: boolean, node: number | null} | null} fileRequest
 */
/** @typedef {{tabs: {id: string, title: string, url: string}[], active: ActiveTab | null}} State */
/** @typedef {{id: string, attached: Promise<string>, session?: string}} Shown */

const SOCKET_PATH = "browser-ui/socket";
const RECONNECT_MS = 2000;
/** The agent speaks every few seconds, so a connection that is silent for this long is lost. */
const SILENCE_MS = 45_000;
/** The agent sends file pickers here for 5 s after `expectInput`. */
const RENEW_MS = 2000;
/** A page with an open dialog confirms no input. */
const CONFIRM_MS = 2000;
const HIDDEN_MS = 3000;

/** @type {Connection} */
let agent;
/** @type {Connection} */
let devtools;
/** @type {Shown | undefined} */
let shown;
/** @type {{width: number, height: number} | undefined} */
let layout;
let pageWidth = 1;
/** @type {Promise<unknown>} */
let queue = Promise.resolve();
/** @type {Promise<unknown>} */
let lastInput = Promise.resolve();
let expectedAt = -Infinity;
let hiddenTimer = 0;

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
/** The remote page's pixels for each of the picture's. */
export const scale = () => pageWidth / screen.getBoundingClientRect().width;

/**
 * Sends the agent a command, by default about the tab that is shown.
 * @param {string} method
 * @param {object} [params]
 */
export function askAgent(method, params) {
  return agent.call(method, { tab: shown?.id ?? "", ...params });
}

/**
 * Sends the shown tab a DevTools command. A failure gives `undefined`, since the state tells what is wrong.
 * @param {string} method
 * @param {object} [params]
 */
export async function askPage(method, params) {
  const connection = devtools;
  return shown?.attached.then((session) => connection.call(method, params, session)).catch(() => {});
}

/**
 * Runs a step of input after the earlier ones, some of which have to wait for the agent.
 * @param {() => unknown} step
 */
export function inOrder(step) {
  queue = queue.then(() => shown && step()).catch(showError);
}

/**
 * @param {string} method
 * @param {object} params
 */
export function sendInput(method, params) {
  inOrder(() => void (lastInput = askPage(method, params)));
}

/** Completes when the page has taken the input that was sent. The agent's commands could otherwise overtake it. */
export function inputTaken() {
  return Promise.race([lastInput, pause(CONFIRM_MS)]);
}

/** Goes before a click or a key, which may open a file picker. */
export function expectInput() {
  inOrder(() => {
    const age = performance.now() - expectedAt;
    if (age < RENEW_MS) return;
    expectedAt = performance.now();
    const expecting = askAgent("expectInput").catch(() => {});
    return age < 2 * RENEW_MS || Promise.race([expecting, pause(CONFIRM_MS)]);
  });
}

/**
 * Lays the remote page out at this size for as long as it is shown, or at its own.
 * @param {typeof layout} size
 */
export function setLayout(size) {
  if (size) askPage("Emulation.setDeviceMetricsOverride", { ...size, deviceScaleFactor: 0, mobile: false });
  else if (layout) askPage("Emulation.clearDeviceMetricsOverride");
  layout = size;
}

/** @param {string | undefined} id */
export function show(id) {
  if (id === shown?.id) return;
  const connection = devtools;
  shown?.attached.then((sessionId) => connection.call("Target.detachFromTarget", { sessionId })).catch(() => {});
  [shown, expectedAt, screen.hidden] = [undefined, -Infinity, true];
  if (!id) return;
  const target = { targetId: id, flatten: true };
  const attaching = connection.opened.then(() => connection.call("Target.attachToTarget", target));
  /** @type {Shown} */
  const tab = (shown = { id, attached: attaching.then(({ sessionId }) => (tab.session = sessionId)) });
  askPage("Page.enable");
  askPage("Page.bringToFront");
  setLayout(layout);
  askPage("Page.startScreencast", { format: "jpeg", quality: 85 });
}

/** @type {import("./connection.js").Listener} */
function onPageEvent(method, params, session) {
  if (session !== shown?.session) return;
  if (method === "Page.screencastFrame") {
    pageWidth = params.metadata.deviceWidth;
    screen.src = `data:image/jpeg;base64,${params.data}`;
    screen.hidden = false;
    askPage("Page.screencastFrameAck", { sessionId: params.sessionId });
  } else if (method === "Page.screencastVisibilityChanged") {
    clearTimeout(hiddenTimer);
    // If it is only that another tab has come to the front, that one is shown by then.
    const remedy = { label: "Show it", run: () => askPage("Page.bringToFront").then(() => showToast()) };
    const warn = () => session === shown?.session && showToast({ text: "The browser's window is minimized.", remedy });
    if (!params.visible) hiddenTimer = setTimeout(warn, HIDDEN_MS);
  } else if (method === "Page.downloadWillBegin") {
    showToast({ text: `${params.suggestedFilename} is being saved in the sandbox's Downloads folder.` });
  }
}

/** A WebSocket does not tell why it was refused, so this asks again over HTTP. */
async function whyClosed() {
  const answer = await fetch(addressOf(SOCKET_PATH), { signal: AbortSignal.timeout(SILENCE_MS) }).catch(() => {});
  if (answer?.status === 401 || answer?.status === 403) return "This link has expired. Ask for a new one.";
  const cause = answer && answer.status !== 426 ? (await answer.json().catch(() => ({}))).message : undefined;
  return `Not connected to the browser${cause ? `: ${cause}` : ""}. Trying again…`;
}

/**
 * Stays connected. `onState` gets `undefined` when the connection is lost.
 * @param {(state?: State) => void} onState
 */
export function connect(onState) {
  let silence = 0;
  const onClose = async () => {
    clearTimeout(silence);
    show(undefined);
    agent.close();
    devtools.close();
    onState(undefined);
    showCondition({ text: "Not connected to the browser. Trying again…", isError: true });
    showCondition({ text: await whyClosed(), isError: true });
    setTimeout(connect, RECONNECT_MS, onState);
  };
  /** @type {(method: string, state: State) => void} */
  const onEvent = (_, state) => {
    clearTimeout(silence);
    silence = setTimeout(onClose, SILENCE_MS);
    show(state.active?.hasCrashed ? undefined : state.active?.id);
    onState(state);
  };
  agent = new Connection(SOCKET_PATH, { onEvent, onClose });
  devtools = new Connection("cdp/devtools/browser", { onEvent: onPageEvent, onClose });
}
