// The terminal page: which terminal it shows, and what it tells the person.

import { Connection } from "./connection.js";
import { readTerminals, setUpPicker } from "./picker.js";
import { openScreen } from "./screen.js";

/** What follows ESC in the terminal's own answers to a program's questions. */
const ANSWER = /^(\[[?>]?[\d;]*(\$y|[cnRt])$|\[[IO]$|[P\]].)/;
const RECHECK_MS = 3000;
const STORED_ID = "sandyard-terminal";
/** @type {Record<string, string>} */
const TOUCH_KEYS = { Escape: "\x1b", Tab: "\t", Interrupt: "\x03", ArrowUp: "\x1bOA", ArrowDown: "\x1bOB" };

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** A reload of the home page makes this frame anew, with no fragment, so there the tab's storage has the id. */
function frameStorage() {
  try {
    return window.frameElement ? sessionStorage : undefined;
  } catch {
    // A browser that blocks cookies refuses storage too.
    return undefined;
  }
}

const screen = openScreen(element("terminal"));
const storage = frameStorage();
const namedId = [location.hash.slice(1), location.search]
  .map((part) => new URLSearchParams(part).get("session_id"))
  .find(Boolean);

/** @type {Connection} */
let connection;
/** @type {(() => void) | undefined} What the notice's button does. Until it is done, keys go nowhere. */
let offered;
let isLive = false;
let hasDroppedKeys = false;
let recheckTimer = 0;

/**
 * @param {string} message
 * @param {string} [label]
 * @param {() => void} [action]
 */
function notify(message, label, action) {
  offered = action;
  element("status").textContent = message;
  Object.assign(element("connect"), { textContent: label ?? "", hidden: !action });
  element("notice").hidden = message === "";
}

/** Nothing typed while signed out is kept, or it would run when someone signs in. */
function awaitSignIn() {
  const again = () => show(connection.id);
  hasDroppedKeys = connection.hasUnconfirmedInput;
  connection.close();
  notify("This link has expired, or is not valid. Open the sandbox again with a new link or its key.", "Try again", again);
  recheckTimer = setInterval(async () => {
    const isAdmitted = !document.hidden && (await readTerminals().catch(() => null));
    // After dropped keys the next ones may be the rest of a line, so the person decides.
    if (isAdmitted && offered === again && !hasDroppedKeys) again();
  }, RECHECK_MS);
}

async function explainDrop() {
  const reconnecting = "Reconnecting… What you type is kept, and sent once the connection is back.";
  if (isLive) notify(reconnecting);
  isLive = false;
  // A refused socket does not say why, but a plain request does.
  const error = await readTerminals().then(
    () => null,
    (failure) => failure,
  );
  if (isLive || offered) return;
  if (error?.cause === 401) awaitSignIn();
  else notify(error?.cause ? `Reconnecting… The sandbox is not available: ${error.message}` : reconnecting);
}

/**
 * @param {import("./connection.js").Frame} frame
 * @param {boolean} mayReplace Whether a terminal that is gone is replaced without asking.
 */
function explainEnd({ type, data, exit_code: exitCode }, mayReplace) {
  const { id } = connection;
  const again = () => show(id);
  if (type === "exit") notify(`The shell ended with status ${exitCode}.`, "Start a new shell", again);
  else if (type === "relay_replaced") notify("This terminal was opened in another window.", "Use it here", again);
  else if (data !== "Session not found") notify(`${data}.`, "Try again", again);
  else if (mayReplace) show(null);
  else notify("This terminal was closed or has expired, or the sandbox restarted.", "Open a new terminal", () => show(null));
}

/**
 * @param {string | null} id Null makes a new terminal.
 * @param {boolean} [mayReplace]
 */
function show(id, mayReplace = false) {
  connection?.close();
  clearInterval(recheckTimer);
  isLive = false;
  notify("Connecting…");
  connection = new Connection(screen, id, {
    onNamed(id) {
      mayReplace = false;
      location.replace(`#${new URLSearchParams({ session_id: id })}`);
      storage?.setItem(STORED_ID, id);
    },
    onLive() {
      isLive = true;
      notify("");
    },
    onDropped: explainDrop,
    onEnded: (frame) => explainEnd(frame, mayReplace),
  });
  screen.focus();
}

/** @param {Uint8Array<ArrayBuffer>} bytes */
function type(bytes) {
  hasDroppedKeys ||= offered !== undefined;
  if (offered || connection.type(bytes)) return;
  notify("That is more than the 4 MiB that a terminal takes at once, so none of it was sent.", "Continue", () => {
    notify("");
    screen.focus();
  });
}

screen.onData((text) => {
  // Only Enter takes the offer, so that the rest of a line never goes to another shell than its start.
  if (offered && text === "\r") offered();
  else if (!(connection.isReplaying && text.startsWith("\x1b") && ANSWER.test(text.slice(1)))) {
    type(new TextEncoder().encode(text));
  }
});
screen.onBinary((bytes) => type(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0))));
screen.onResize(() => connection.sendSize());

element("connect").addEventListener("click", () => offered?.());
element("new").addEventListener("click", () => show(null));
for (const key of element("keys").querySelectorAll("button")) {
  // With the focus would go the phone's keyboard.
  key.addEventListener("mousedown", (event) => event.preventDefault());
  key.addEventListener("click", () => screen.input(TOUCH_KEYS[key.value]));
}
setUpPicker(() => connection.id, show);
addEventListener("enterview", () => screen.focus());
document.addEventListener("visibilitychange", () => document.hidden || connection.catchUp());
addEventListener("beforeunload", (event) => connection.isRunning && event.preventDefault());

show(namedId ?? storage?.getItem(STORED_ID) ?? null, !namedId);
