// The VNC page: connects noVNC to the sandbox's desktop, and keeps it connected.

import { Clipboard } from "./clipboard.js";
import { element } from "./elements.js";
import { Keyboard } from "./keyboard.js";
import RFB from "./vendor/novnc/core/rfb.js";
import { readSettings } from "./settings.js";

/** The longest pause between attempts to reconnect, in milliseconds. */
const MAX_RECONNECT_DELAY = 15000;
/** The agent sends a heartbeat every 4 s. A connection that is silent for this long is given up. */
const MAX_SILENCE = 12000;
/** The same for a new connection, for which a sandbox may have to wake. */
const MAX_OPENING_TIME = 60000;

const settings = readSettings(new URL(location.href));
const screen = element("screen", HTMLElement);
const connectButton = element("connect", HTMLButtonElement);
const fullscreenButton = element("fullscreen", HTMLButtonElement);
const zoomButton = element("zoom", HTMLButtonElement);
const keys = element("keys", HTMLTextAreaElement);
const clipboard = new Clipboard(screen);
const keyboard = new Keyboard(keys, screen, clipboard);
const touchScreen = matchMedia("(pointer: coarse)");
/** @type {RFB | undefined} */
let current;
let failures = 0;

/**
 * @param {"connecting" | "connected" | "disconnected"} state
 * @param {string} message
 */
function show(state, message) {
  document.body.dataset["state"] = state;
  element("status", HTMLElement).textContent = message;
  connectButton.hidden = state !== "disconnected";
}

function connect() {
  const socket = new WebSocket(settings.socket, "sandyard");
  let silence = setTimeout(() => desktop.disconnect(), MAX_OPENING_TIME);
  // This comes before noVNC's listener, which must see only RFB.
  socket.addEventListener("message", (event) => {
    clearTimeout(silence);
    silence = setTimeout(() => desktop.disconnect(), MAX_SILENCE);
    if (typeof event.data !== "string") return;
    event.stopImmediatePropagation();
    if (settings.viewOnly) return;
    /** @type {{type: "heartbeat" | "emptied" | "copying"} | {type: "copied", text: string | null}} */
    const update = JSON.parse(event.data);
    if (update.type === "copying") clipboard.copying();
    if (update.type === "copied") void clipboard.copied(update.text);
    if (update.type === "emptied") clipboard.emptied();
  });

  const desktop = (current = new RFB(screen, socket, { shared: true }));
  desktop.background = "transparent";
  desktop.focusOnClick = false;
  desktop.viewOnly = settings.viewOnly;
  desktop.resizeSession = settings.resize === "remote";
  desktop.showDotCursor = settings.showDot;
  desktop.qualityLevel = settings.quality;
  desktop.compressionLevel = settings.compression;
  applyZoom();
  desktop.addEventListener("connect", () => {
    failures = 0;
    show("connected", "Connected");
    // In a frame, taking the focus unasked would send to the desktop what is being typed in the page around it.
    if (document.activeElement === document.body && (window.parent === window || document.hasFocus())) enter();
  });
  desktop.addEventListener("disconnect", () => {
    clearTimeout(silence);
    void recover();
  });
  clipboard.attach(socket);
  keyboard.attach(desktop);
}

function applyZoom() {
  if (current === undefined) return;
  const zoomed = zoomButton.ariaPressed === "true";
  current.scaleViewport = settings.resize === "scale" && !zoomed;
  // A finger moves the picture, where a mouse has scroll bars.
  current.dragViewport = zoomed && touchScreen.matches;
  current.clipViewport = settings.viewClip || current.dragViewport;
}

/** Sends the keys to the desktop. On a phone that would cover it with the keyboard, so there a button does it. */
function enter() {
  if (!touchScreen.matches) keys.focus();
}

async function recover() {
  if (failures === 0) {
    show("connecting", "Connecting…");
  }
  const refusal = await askWhyRefused();
  if (refusal?.status === 401) {
    show("disconnected", "This link has expired, or holds no valid key or ticket. Ask for a new one.");
  } else if (settings.reconnect) {
    show("connecting", `${refusal?.message ?? "The connection was lost."} Reconnecting…`);
    setTimeout(connect, Math.max(settings.reconnectDelay, Math.min(500 * 2 ** failures++, MAX_RECONNECT_DELAY)));
  } else {
    show("disconnected", refusal?.message ?? "The connection was lost.");
  }
}

/**
 * A browser hides why a WebSocket was refused, so this asks the same address over HTTP.
 *
 * @returns {Promise<{status: number, message: string} | undefined>}
 */
async function askWhyRefused() {
  try {
    const address = settings.socket.href.replace(/^ws/, "http");
    const answer = await fetch(address, { signal: AbortSignal.timeout(MAX_RECONNECT_DELAY) });
    if (answer.status === 426) {
      return undefined;
    }
    /** @type {{message?: string}} */
    const body = await answer.json();
    return { status: answer.status, message: `Cannot connect: ${body.message ?? answer.statusText}.` };
  } catch {
    return undefined;
  }
}

connectButton.addEventListener("click", () => {
  show("connecting", "Connecting…");
  connect();
});
addEventListener("enterview", enter);
addEventListener("focus", () => document.activeElement === document.body && enter());
screen.addEventListener("focusin", enter);
screen.addEventListener("mousedown", () => keys.focus(), { capture: true });
// The bar or the home page takes this key first. In another site's frame, it leads to the tools, and Tab leads on.
addEventListener(
  "keydown",
  (event) => {
    if (event.key !== "F6" || !(event.ctrlKey || event.metaKey) || event.target !== keys || parent === window) return;
    event.preventDefault();
    event.stopPropagation();
    element("clipboard-button", HTMLButtonElement).focus();
  },
  { capture: true },
);

for (const control of [keys, ...document.querySelectorAll("#tools .input")]) {
  control.toggleAttribute("hidden", settings.viewOnly);
}
// A click on a tool leaves the focus where it is, and so a phone's keyboard stays open.
element("tools", HTMLElement).addEventListener("mousedown", (event) => event.preventDefault());
element("keyboard", HTMLButtonElement).addEventListener("click", () => {
  // A phone's own button closes its keyboard and leaves the focus, so this cannot be a toggle.
  keys.blur();
  keys.focus();
});
for (const button of document.querySelectorAll("[data-key]")) {
  button.addEventListener("click", () => keyboard.press(button.getAttribute("data-key") ?? ""));
}
zoomButton.hidden = settings.resize !== "scale";
zoomButton.addEventListener("click", () => {
  zoomButton.ariaPressed = String(zoomButton.ariaPressed !== "true");
  applyZoom();
});
fullscreenButton.hidden = !document.fullscreenEnabled;
fullscreenButton.addEventListener("click", () => {
  void (document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen());
});

if (settings.autoconnect) {
  connect();
} else {
  show("disconnected", "The sandbox's desktop");
}
