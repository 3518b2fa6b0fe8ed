// Passes keys on to the remote page, from a keyboard, an input method or a phone.

import { copy, noteClipboard, paste, shareIfCopied } from "./clipboard.js";
import { focusPage, keyboard } from "./elements.js";
import { expectInput, sendInput } from "./remote.js";

const [ALT, CONTROL, SHIFT] = [1, 2, 8];
/** Unlike `key`, a key code is that of the Latin letter on any layout. */
const KEY_CODES = { Backspace: 8, Enter: 13, Insert: 45, Delete: 46, a: 65, c: 67, v: 86, x: 88 };
/** What an input method or a phone's keyboard reports for every key. */
const COMPOSING = 229;
/** A phone reports Backspace only if there is something to delete, so the text area always holds this. */
const FILLER = "\u200b".repeat(8);
const IS_APPLE = /Mac|iPhone|iPad/.test(navigator.platform);

/** @param {MouseEvent | KeyboardEvent} event */
export function modifiersOf({ altKey, ctrlKey, metaKey, shiftKey }) {
  // The browser runs on Linux, where a Mac's Command key means Control.
  return (altKey ? ALT : 0) | (ctrlKey || metaKey ? CONTROL : 0) | (shiftKey ? SHIFT : 0);
}

/**
 * The events of one press. A letter is pressed with Control.
 * @param {keyof typeof KEY_CODES} key
 */
export function keyEvents(key) {
  const isLetter = key.length === 1;
  const code = isLetter ? `Key${key.toUpperCase()}` : key;
  const event = { key, code, windowsVirtualKeyCode: KEY_CODES[key], modifiers: isLetter ? CONTROL : 0 };
  return [{ ...event, type: "keyDown", text: key === "Enter" ? "\r" : "" }, { ...event, type: "keyUp" }];
}

/** @param {keyof typeof KEY_CODES} key */
export function press(key) {
  for (const event of keyEvents(key)) sendInput("Input.dispatchKeyEvent", event);
}

/** @param {KeyboardEvent} event */
function clipboardAction(event) {
  const { c, v, x, Insert, Delete } = KEY_CODES;
  const modifiers = modifiersOf(event);
  if (modifiers === SHIFT) return { [Insert]: "paste", [Delete]: "cut" }[event.keyCode];
  if (modifiers === CONTROL) return { [v]: "paste", [x]: "cut", [c]: "copy", [Insert]: "copy" }[event.keyCode];
  return modifiers === (CONTROL | SHIFT) && event.keyCode === v ? "paste" : undefined;
}

keyboard.onkeydown = keyboard.onkeyup = (event) => {
  const { key, code, keyCode } = event;
  const [isDown, action] = [event.type === "keydown", clipboardAction(event)];
  // These arrive below, as text.
  const isComposing = event.isComposing || keyCode === COMPOSING || key === "Dead" || key === "Unidentified";
  if (isComposing || action === "paste") return;
  event.preventDefault();
  if (action) return isDown && copy(action === "cut");

  const typed = key === "Enter" ? "\r" : key;
  const isCharacter = [...typed].length === 1;
  const isThirdLevel = event.getModifierState("AltGraph") || (IS_APPLE && event.altKey && !event.metaKey);
  const modifiers = isCharacter && isThirdLevel ? 0 : modifiersOf(event);
  const text = isDown && isCharacter && !(modifiers & CONTROL) ? typed : "";
  // It may press a site's own Copy button.
  const mayCopy = key === "Enter" || (key === " " && keyboard.inputMode === "none");
  if (isDown) expectInput();
  if (isDown && mayCopy) noteClipboard();
  const type = isDown ? "keyDown" : "keyUp";
  sendInput("Input.dispatchKeyEvent", { type, key, code, text, modifiers, windowsVirtualKeyCode: keyCode });
  if (!isDown && mayCopy) shareIfCopied();
};

function reset() {
  keyboard.value = FILLER;
  keyboard.setSelectionRange(FILLER.length, FILLER.length);
}

/** @param {string} text */
function compose(text) {
  sendInput("Input.imeSetComposition", { text, selectionStart: text.length, selectionEnd: text.length });
}

/** Sends what has changed in the text area. */
function flush() {
  const text = keyboard.value.replaceAll(FILLER[0], "");
  if (keyboard.value.length - text.length < FILLER.length && !text) press("Backspace");
  text.split("\n").forEach((line, at) => {
    if (at > 0) press("Enter");
    if (line) sendInput("Input.insertText", { text: line });
  });
  reset();
}

keyboard.addEventListener("input", (event) => {
  if (/** @type {InputEvent} */ (event).isComposing) compose(keyboard.value.replaceAll(FILLER[0], ""));
  else flush();
});
keyboard.addEventListener("compositionend", ({ data }) => {
  if (!data) compose("");
  flush();
});
keyboard.onpaste = (event) => {
  event.preventDefault();
  paste(event.clipboardData?.getData("text/plain") ?? "");
};
reset();

/** An iPhone shows its keyboard only for a focus that a tap gives, so the field's own mode comes too late for it. */
export function showKeyboard() {
  keyboard.blur();
  if (keyboard.inputMode === "none") keyboard.inputMode = "text";
  focusPage();
}
