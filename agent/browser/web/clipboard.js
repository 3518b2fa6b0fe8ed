// Cut, copy and paste between the person's clipboard and the sandbox's. A paste gives what the person copied last, in
// the remote page or elsewhere. What an agent copies is neither pasted nor shared.

import { keyEvents } from "./keyboard.js";
import { showToast } from "./notice.js";
import { askAgent, askPage, inOrder, inputTaken, pause } from "./remote.js";

const MAX_PASTE_LENGTH = 1_000_000;
/** After input, the pauses before each look at the sandbox's clipboard. A page may copy a moment later. */
const POLL_DELAYS_MS = [50, 500];
/** The program that holds the sandbox's clipboard may hang. */
const READ_MS = 2000;

/** @type {{text: string} | undefined} The last copy in the remote page. */
let latest;
/** @type {typeof latest} The last copy that the person's clipboard is at least as new as. */
let shared;
/** @type {string | null | undefined} The sandbox's clipboard before the person's last input. */
let before;
/** Counts the inputs that may have copied. */
let inputs = 0;

/** @returns {Promise<string | null | undefined>} `undefined` if it cannot be read. */
function readSandbox() {
  return Promise.race([askAgent("readClipboard").catch(() => {}), pause(READ_MS)]);
}

/**
 * A page that is not served over HTTPS, or has an opaque origin, has only the older of the two ways.
 * @param {string} text
 */
async function writeOwn(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    let isWritten = false;
    document.oncopy = (event) => {
      event.preventDefault();
      event.clipboardData?.setData("text/plain", text);
      isWritten = true;
    };
    document.execCommand("copy");
    document.oncopy = null;
    return isWritten;
  }
}

/** @param {string} text */
async function share(text) {
  const copied = (latest = { text });
  const isWritten = await writeOwn(text);
  if (isWritten) shared = copied;
  const remedy = { label: "Copy", run: () => share(text) };
  showToast(isWritten ? undefined : { text: "The copied text has not reached your own clipboard.", remedy });
}

async function pollClipboard() {
  if (before === undefined) return;
  const now = await readSandbox();
  if (!now || before === undefined || now === before) return;
  before = now;
  await share(now);
}

/** Goes before input that may copy, so that what others copied in the sandbox is not taken for the person's. */
export function noteClipboard() {
  inOrder(async () => {
    inputs += 1;
    await pollClipboard();
    before = await readSandbox();
  });
}

/** Goes after such input. */
export function shareIfCopied() {
  const watch = async () => {
    const input = inputs;
    await inputTaken();
    for (const milliseconds of POLL_DELAYS_MS) {
      await pause(milliseconds);
      if (input === inputs) await pollClipboard();
    }
    if (input === inputs) before = undefined;
  };
  inOrder(() => void watch());
}

/** @param {"c" | "v" | "x"} letter */
async function pressWithControl(letter) {
  const sent = keyEvents(letter).map((event) => askPage("Input.dispatchKeyEvent", event));
  await Promise.race([Promise.all(sent), pause(READ_MS)]);
}

/** @param {boolean} isCut */
export function copy(isCut) {
  noteClipboard();
  inOrder(async () => {
    await inputTaken();
    // The sandbox's clipboard would show no change if it held this text already.
    const selected = await askAgent("readSelection");
    await pressWithControl(isCut ? "x" : "c");
    if (selected) await share(selected);
  });
  shareIfCopied();
}

/** @param {string} text What the person's own clipboard holds. */
export function paste(text) {
  const sharedThen = shared;
  inOrder(async () => {
    await inputTaken();
    await pollClipboard();
    if (latest !== sharedThen) text = latest?.text ?? "";
    // The sandbox's clipboard also has the formatting.
    if (text && text === latest?.text && text === (await readSandbox())) return pressWithControl("v");
    if (!text) throw new Error("Your clipboard holds no text. Only text can be pasted here.");
    if (text.length > MAX_PASTE_LENGTH) throw new Error(`A paste is limited to ${MAX_PASTE_LENGTH} characters.`);
    await askAgent("paste", { text });
  });
}

// Whoever has been to another window may have copied there.
addEventListener("blur", () => ([shared, before] = [latest, undefined]));
