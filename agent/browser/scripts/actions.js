// Getting an element ready for input. A step answers `{wait: reason}` while it is too early, and throws if it can
// never work.

import { asInput, isEnabled, isVisible, parentOf, normalize } from "./dom.js";

/** @typedef {{wait: string} | {done: unknown}} Step */

const TYPED_INPUTS = ["email", "number", "password", "search", "tel", "text", "url"];
const PICKED_INPUTS = ["color", "date", "datetime-local", "month", "range", "time", "week"];
const NAMED_OPTIONS = 20;
/** A page that is not being drawn has no animation frames. */
const LONGEST_FRAME_MS = 100;

/** @param {Element} element */
function describe(element) {
  const type = asInput(element)?.type;
  return `<${element.localName}${element.id ? ` id="${element.id}"` : ""}${type ? ` type="${type}"` : ""}>`;
}

/**
 * A label stands for its control.
 * @param {Element} element
 */
export function controlOf(element) {
  if (element.matches("input, select, textarea")) return element;
  return element.closest("label")?.control ?? element;
}

/**
 * @param {Element} element
 * @param {boolean} mustBeEnabled
 */
function whyNotReady(element, mustBeEnabled) {
  if (!element.isConnected) return "it has left the page";
  if (!isVisible(element)) return "it is not visible";
  return mustBeEnabled && !isEnabled(element) ? "it is disabled" : null;
}

function nextFrame() {
  return new Promise((resolve) => {
    requestAnimationFrame(resolve);
    setTimeout(resolve, LONGEST_FRAME_MS);
  });
}

/** @param {Element} element */
async function isMoving(element) {
  // Within one frame nothing moves, so both readings are taken at the start of one.
  await nextFrame();
  const before = JSON.stringify(element.getBoundingClientRect());
  await nextFrame();
  return before !== JSON.stringify(element.getBoundingClientRect());
}

/**
 * What a click in the middle of the element would land on, if not on the element.
 * @param {Element} element
 */
function coveringElement(element) {
  const box = [...element.getClientRects()].find(({ width, height }) => width * height > 0);
  const view = element.ownerDocument.defaultView;
  if (!box || !view) return "nothing";
  const x = (Math.max(box.left, 0) + Math.min(box.right, view.innerWidth)) / 2;
  const y = (Math.max(box.top, 0) + Math.min(box.bottom, view.innerHeight)) / 2;
  const hit = /** @type {Document | ShadowRoot} */ (element.getRootNode()).elementFromPoint(x, y);
  if (!hit) return "the edge of the window";
  const target = element.closest("button, a, [role=button], [role=link]") ?? element;
  for (let /** @type {Element | null} */ inner = hit; inner; inner = parentOf(inner)) {
    if (inner === target) return null;
  }
  return controlOf(hit) === element ? null : describe(hit);
}

/** @param {Element} element */
function reveal(element) {
  element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
}

/**
 * @param {Element} element
 * @returns {Step}
 */
export function scrollToElement(element) {
  const reason = whyNotReady(element, false);
  if (reason) return { wait: reason };
  reveal(element);
  return { done: null };
}

/** @param {Element} element */
export function isAttached(element) {
  return element.isConnected;
}

/**
 * Answers whether the pointer is still needed: an option of a closed list has no box, so it is chosen here.
 * @param {Element} element
 * @param {boolean} mustBeEnabled
 * @returns {Promise<Step>}
 */
export async function readyForPointer(element, mustBeEnabled) {
  const list = element.localName === "option" && element.closest("select");
  if (list && mustBeEnabled && !isVisible(element)) {
    const step = chooseOption(list, { index: /** @type {HTMLOptionElement} */ (element).index });
    return "wait" in step ? step : { done: false };
  }
  const reason = whyNotReady(element, mustBeEnabled);
  if (reason) return { wait: reason };
  const view = element.ownerDocument.defaultView;
  if (coveringElement(element) || view?.parent !== view) reveal(element);
  if (await isMoving(element)) return { wait: "it is moving" };
  const covering = coveringElement(element);
  return covering ? { wait: `it is behind ${covering}` } : { done: true };
}

/** @param {Element} element */
export function announceChange(element) {
  element.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
  element.dispatchEvent(new Event("change", { bubbles: true }));
}

/**
 * In rich text the focus is on the outermost editable element.
 * @param {HTMLElement} field
 */
function hasFocus(field) {
  const root = /** @type {Document | ShadowRoot} */ (field.getRootNode());
  const active = /** @type {HTMLElement | null} */ (root.activeElement);
  return active === field || Boolean(active?.isContentEditable && active.contains(field));
}

/**
 * Focuses a field so that typing replaces or extends its text. Answers whether there is anything left to type:
 * dates, colours and ranges take no text, so they are set here.
 * @param {Element} target
 * @param {string} text
 * @param {boolean} replace
 * @returns {Step}
 */
export function readyForText(target, text, replace) {
  const field = /** @type {HTMLInputElement} */ (controlOf(target));
  const type = asInput(field)?.type;
  const isFormField = type ? [...TYPED_INPUTS, ...PICKED_INPUTS].includes(type) : field.localName === "textarea";
  if (!isFormField && !field.isContentEditable) throw new TypeError(`${describe(field)} takes no text`);
  if (type === "number" && Number.isNaN(Number(text))) throw new TypeError(`${describe(field)} takes only numbers`);
  const reason = whyNotReady(field, true) ?? (field.readOnly ? "it is read-only" : null);
  if (reason) return { wait: reason };

  field.focus();
  if (type && PICKED_INPUTS.includes(type)) {
    const trial = /** @type {HTMLInputElement} */ (field.cloneNode());
    trial.value = text.trim();
    if (trial.value.toLowerCase() !== text.trim().toLowerCase()) {
      throw new TypeError(`${describe(field)} does not take the value "${text}"`);
    }
    field.value = trial.value;
    announceChange(field);
    return { done: false };
  }
  const selection = field.ownerDocument.getSelection();
  if (isFormField) field.select();
  else selection?.selectAllChildren(field);
  if (!hasFocus(field)) return { wait: "it cannot take the focus" };
  if (!replace) selection?.modify("move", "forward", "documentboundary");
  return { done: true };
}

/**
 * Browsers hold back `change` until a field is left. Leaving it and coming back sends the real one, once.
 * @param {Element} target
 */
export function commitText(target) {
  const field = /** @type {HTMLElement} */ (controlOf(target));
  if (/** @type {Document | ShadowRoot} */ (field.getRootNode()).activeElement !== field) return;
  field.blur();
  field.focus();
}

/**
 * @param {Element} target
 * @param {{value?: string | null, label?: string | null, index?: number | null}} wanted
 * @returns {Step}
 */
export function chooseOption(target, { value, label, index }) {
  const list = /** @type {HTMLSelectElement} */ (controlOf(target));
  if (list.localName !== "select") throw new TypeError(`${describe(list)} is not a <select>`);
  const reason = whyNotReady(list, true);
  if (reason) return { wait: reason };
  const options = [...list.options];
  const name = label ?? value;
  const option =
    options.find((one) => one.value === value) ??
    (typeof name !== "string" ? options[index ?? -1] : options.find((one) => normalize(one.label) === normalize(name)));
  const offered = options.slice(0, NAMED_OPTIONS).map((one) => one.value);
  if (!option) return { wait: `it has no such option, only ${offered.join(", ")}` };
  if (option.matches(":disabled")) return { wait: "that option is disabled" };
  list.selectedIndex = option.index;
  announceChange(list);
  return { done: null };
}

/**
 * Whether a checkbox or radio button has to be clicked to become `checked`.
 * @param {Element} target
 * @param {boolean} checked
 * @returns {Step}
 */
export function needsToggle(target, checked) {
  const box = controlOf(target);
  const input = asInput(box);
  const isNative = input?.type === "checkbox" || input?.type === "radio";
  if (!isNative && !box.hasAttribute("aria-checked")) throw new TypeError(`${describe(box)} cannot be checked`);
  const now = isNative ? input.checked : box.getAttribute("aria-checked") === "true";
  if (now && !checked && input?.type === "radio") throw new TypeError("check another radio button instead");
  return { done: now !== checked };
}

/**
 * Whether a click has left the box as it was. Frameworks redraw a moment after the event.
 * @param {Element} target
 * @param {boolean} checked
 */
export async function ignoredToggle(target, checked) {
  await nextFrame();
  const step = needsToggle(target, checked);
  return target.isConnected && "done" in step && step.done;
}

/**
 * @param {Element} target
 * @returns {Step}
 */
export function fieldKind(target) {
  const field = controlOf(target);
  if (field.localName === "select") return { done: "list" };
  return { done: field.matches("input[type=checkbox], input[type=radio], [aria-checked]") ? "toggle" : "text" };
}

/**
 * @param {Element} target
 * @returns {Step}
 */
export function isFileInput(target) {
  return { done: asInput(controlOf(target))?.type === "file" };
}

/**
 * With no files, it empties the field.
 * @param {Element} target
 * @param {number} files
 * @returns {Step}
 */
export function readyForFiles(target, files) {
  const field = /** @type {HTMLInputElement} */ (controlOf(target));
  if (asInput(field)?.type !== "file") throw new TypeError(`${describe(field)} is not a file input`);
  if (files > 1 && !field.hasAttribute("multiple")) throw new TypeError(`${describe(field)} takes only one file`);
  if (files === 0) {
    field.value = "";
    announceChange(field);
  }
  return { done: null };
}

/** @param {Element} field */
export function cancelFilePicker(field) {
  field.dispatchEvent(new Event("cancel", { bubbles: true }));
}

/** Lets the tasks that an input event queued run, such as the submission of a form. */
export function nextTask() {
  return new Promise((resolve) => {
    const channel = new MessageChannel();
    channel.port1.onmessage = () => resolve(null);
    channel.port2.postMessage(null);
  });
}
