// What the viewer needs to know of the focused element, since Chromium draws its pickers outside the page's picture.

import { announceChange } from "./actions.js";
import { asInput, documentIn, shadowOf } from "./dom.js";

const UNTYPED_INPUTS = ["button", "checkbox", "color", "file", "image", "radio", "range", "reset", "submit"];
const MAX_OPTIONS = 5000;

/** The innermost focused element that this script can reach. */
export function focusedElement() {
  let element = document.activeElement ?? document.documentElement;
  for (let inner; (inner = (shadowOf(element) ?? documentIn(element))?.activeElement); ) element = inner;
  return element;
}

/**
 * The field whose picker is open. A script can open one without giving it the focus.
 * @param {Element} focused
 */
export function openField(focused) {
  const root = /** @type {Document | ShadowRoot} */ (focused.getRootNode());
  const field = /** @type {HTMLInputElement | null} */ (root.querySelector("select:open, input:open"));
  // A list with this appearance is part of the page.
  return field && field.type !== "file" && getComputedStyle(field).appearance !== "base-select" ? field : null;
}

/** @param {Element} field */
function describePicker(field) {
  const input = asInput(field);
  if (input) return { type: input.type, value: input.value, min: input.min, max: input.max, step: input.step };
  const options = [.../** @type {HTMLSelectElement} */ (field).options]
    .filter((option) => getComputedStyle(option).display !== "none")
    .slice(0, MAX_OPTIONS)
    .map((option) => ({
      value: String(option.index),
      label: option.label,
      group: option.closest("optgroup")?.label ?? "",
      selected: option.selected,
      disabled: option.matches(":disabled"),
    }));
  return { type: "select", options };
}

/** @param {Element} focused */
export function describeFocus(focused) {
  const input = asInput(focused);
  const field = /** @type {HTMLTextAreaElement} */ (focused);
  const isTyped = input ? !UNTYPED_INPUTS.includes(input.type) : field.matches(":read-write");
  const open = openField(focused);
  const suggested = [...(input?.list?.options ?? [])].slice(0, MAX_OPTIONS);
  return {
    inputMode: isTyped ? field.inputMode || (/^(email|tel|url)$/.test(field.type) ? field.type : "text") : "none",
    picker: open && !open.list ? describePicker(open) : null,
    suggestions: suggested.map(({ value, label }) => ({ value, label: [...new Set([value, label])].join(" ").trim() })),
  };
}

/**
 * @param {Element} field
 * @param {string} value Of a `<select>`, the option's position.
 */
export function setPicked(field, value) {
  const property = field.localName === "select" ? "selectedIndex" : "value";
  if (!field.matches("select, input") || String(Reflect.get(field, property)) === value) return;
  Reflect.set(field, property, value);
  announceChange(field);
}

/** @param {Element} focused */
export function selectedText(focused) {
  if (asInput(focused)?.type === "password") return "";
  const { value, selectionStart, selectionEnd } = /** @type {HTMLInputElement} */ (focused);
  if (typeof selectionStart === "number") return value.slice(selectionStart, selectionEnd ?? undefined);
  return focused.ownerDocument.getSelection()?.toString() ?? "";
}

/**
 * Lets the page handle a paste itself, as the boxes of a one-time code do. Answers whether it has not.
 * @param {Element} focused
 * @param {string} text
 */
export function offerPaste(focused, text) {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", text);
  const details = { clipboardData, bubbles: true, cancelable: true, composed: true };
  return focused.dispatchEvent(new ClipboardEvent("paste", details));
}
