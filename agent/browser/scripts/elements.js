// The numbered list of elements that can be clicked or filled in. A number keeps its element until the next listing.

import { asInput, boxOf, isEnabled, isVisible, nameOf, parentOf, queryDeep, roleOf } from "./dom.js";

const INTERACTIVE_ROLES = [
  "button", "checkbox", "combobox", "link", "menuitem", "menuitemcheckbox", "menuitemradio", "option", "radio",
  "searchbox", "slider", "spinbutton", "switch", "tab", "textbox", "treeitem",
];
const INTERACTIVE_MARKUP =
  "a[href], button, input, select, textarea, summary, [onclick], [contenteditable]:not([contenteditable=false])";
const LONGEST_NAME = 200;

/** These scripts have a global object of their own, which the page cannot see and a navigation clears. */
const memory = /** @type {{listed?: Element[]}} */ (globalThis);

/** @param {Element | null} element */
function hasPointerCursor(element) {
  return element !== null && getComputedStyle(element).cursor === "pointer";
}

/** @param {Element} element */
function isInteractive(element) {
  if (element.matches(INTERACTIVE_MARKUP)) return true;
  if (INTERACTIVE_ROLES.includes(element.getAttribute("role") ?? "")) return true;
  // Frameworks attach listeners that leave no trace in the markup, but authors mark such elements with the cursor.
  return hasPointerCursor(element) && !hasPointerCursor(parentOf(element));
}

/** @param {number} limit */
function numberElements(limit) {
  memory.listed = queryDeep(document, "*").filter((element) => isInteractive(element) && isVisible(element));
  memory.listed.splice(limit);
  return memory.listed;
}

/** @param {number} limit */
export function listElements(limit) {
  return numberElements(limit).map((element, index) => ({
    index,
    tag: element.localName,
    role: roleOf(element),
    text: nameOf(element).slice(0, LONGEST_NAME),
    placeholder: element.getAttribute("placeholder"),
    href: element.getAttribute("href"),
    type: asInput(element)?.type ?? element.getAttribute("type"),
    is_visible: true,
    is_enabled: isEnabled(element),
    bounding_box: boxOf(element),
  }));
}

/**
 * @param {number} index
 * @param {number} limit
 */
export function listedElement(index, limit) {
  const listed = memory.listed ?? numberElements(limit);
  if (!listed[index]) throw new RangeError(`the page lists ${listed.length} elements, numbered from 0`);
  if (!listed[index].isConnected) throw new RangeError("it has left the page; list the elements again");
  return listed[index];
}

/**
 * Draws each listed element's number over the page, for a screenshot.
 * @param {number} limit
 */
export function showNumbers(limit) {
  const layer = document.createElement("sandyard-numbers");
  for (const { index, bounding_box: box } of listElements(limit)) {
    const mark = layer.appendChild(document.createElement("div"));
    mark.style.cssText = `all: initial; position: absolute; z-index: 2147483647; pointer-events: none;
      left: ${box.x + scrollX}px; top: ${box.y + scrollY}px; width: ${box.width}px; height: ${box.height}px;
      outline: 1px solid #d00`;
    const label = mark.appendChild(document.createElement("div"));
    label.textContent = String(index);
    label.style.cssText = `all: initial; position: absolute; left: 0; top: ${-Math.min(box.y + scrollY, 12)}px;
      padding: 0 3px; background: #d00; color: #fff; font: bold 12px/13px sans-serif`;
  }
  document.documentElement.append(layer);
}
