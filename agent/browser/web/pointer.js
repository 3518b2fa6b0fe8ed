// Passes the mouse and fingers on to the remote page.

import { noteClipboard, shareIfCopied } from "./clipboard.js";
import { focusPage, keyboard, screen } from "./elements.js";
import { modifiersOf } from "./keyboard.js";
import { openMenuAt } from "./menu.js";
import { askPage, expectInput, scale, sendInput } from "./remote.js";

/** @typedef {{x: number, y: number}} Point */

/** The right button is missing, since Chromium would open its menu on the desktop. */
const BUTTONS = ["left", "middle", undefined, "back", "forward"];
/** A finger that moves less than this taps. */
const TAP_PIXELS = 8;
/** A finger that rests for this long and then moves drags, as a slider needs. */
const HOLD_MS = 500;

/**
 * @param {MouseEvent} event
 * @returns {Point}
 */
function pointOf({ clientX, clientY }) {
  const { left, top } = screen.getBoundingClientRect();
  return { x: (clientX - left) * scale(), y: (clientY - top) * scale() };
}

/**
 * @param {"mouseMoved" | "mousePressed" | "mouseReleased" | "mouseWheel"} type
 * @param {MouseEvent} event
 * @param {object} details
 */
function send(type, event, details) {
  if (type === "mousePressed") {
    expectInput();
    noteClipboard();
  }
  sendInput("Input.dispatchMouseEvent", { type, ...pointOf(event), modifiers: modifiersOf(event), ...details });
  if (type === "mouseReleased") shareIfCopied();
}

/**
 * Runs in the remote page. Answers whether that has no menu of its own.
 * @param {Point} point
 */
function offerContextMenu({ x, y }) {
  const target = /** @type {HTMLElement | null} */ (document.elementFromPoint(x, y));
  if (target?.matches(":read-write")) target.focus();
  const details = { clientX: x, clientY: y, button: 2, bubbles: true, cancelable: true, composed: true };
  return target?.dispatchEvent(new MouseEvent("contextmenu", details));
}

/** @param {MouseEvent} event */
async function rightClick(event) {
  const expression = `(${offerContextMenu})(${JSON.stringify(pointOf(event))})`;
  const answer = await askPage("Runtime.evaluate", { expression });
  if (answer?.result.value !== false) openMenuAt(event.clientX, event.clientY);
}

screen.onmousedown = screen.onmouseup = (event) => {
  event.preventDefault();
  const [button, isDown] = [BUTTONS[event.button], event.type === "mousedown"];
  if (isDown) focusPage();
  const details = { button, buttons: event.buttons, clickCount: event.detail };
  if (button) send(isDown ? "mousePressed" : "mouseReleased", event, details);
  else if (!isDown) rightClick(event);
};
screen.onmousemove = (event) => {
  send("mouseMoved", event, { button: event.buttons & 1 ? "left" : "none", buttons: event.buttons });
};
screen.onwheel = (event) => {
  event.preventDefault();
  send("mouseWheel", event, { deltaX: event.deltaX * scale(), deltaY: event.deltaY * scale() });
};
screen.oncontextmenu = (event) => event.preventDefault();

/** @type {{start: PointerEvent, last: PointerEvent, gesture: "tap" | "scroll" | "drag"} | undefined} */
let finger;
const HELD = { button: "left", buttons: 1, clickCount: 1 };
const LIFTED = { ...HELD, buttons: 0 };

screen.onpointerdown = (event) => {
  screen.setPointerCapture(event.pointerId);
  if (event.pointerType !== "touch") return;
  // Otherwise mouse events would follow.
  event.preventDefault();
  if (event.isPrimary) finger = { start: event, last: event, gesture: "tap" };
};
screen.onpointermove = (event) => {
  if (event.pointerId !== finger?.start.pointerId) return;
  const { start, last } = finger;
  if (finger.gesture === "tap") {
    if (Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < TAP_PIXELS) return;
    finger.gesture = event.timeStamp - start.timeStamp < HOLD_MS ? "scroll" : "drag";
    if (finger.gesture === "drag") send("mousePressed", start, HELD);
  }
  const [deltaX, deltaY] = [(last.clientX - event.clientX) * scale(), (last.clientY - event.clientY) * scale()];
  if (finger.gesture === "drag") send("mouseMoved", event, HELD);
  else send("mouseWheel", start, { deltaX, deltaY });
  finger.last = event;
};
screen.onpointerup = screen.onpointercancel = (event) => {
  if (event.pointerId !== finger?.start.pointerId) return;
  const { start, last, gesture } = finger;
  finger = undefined;
  if (gesture === "drag") send("mouseReleased", last, LIFTED);
  if (gesture !== "tap" || event.type === "pointercancel") return;
  send("mouseMoved", start, {});
  send("mousePressed", start, HELD);
  send("mouseReleased", start, LIFTED);
  // A phone scrolls the focused element clear of its keyboard, so that should be where the field is.
  keyboard.style.top = `${start.offsetY}px`;
  focusPage();
};
// The click that follows a tap would take the focus away again, or land on a prompt that has just opened.
screen.addEventListener("touchend", (event) => event.cancelable && event.preventDefault());
