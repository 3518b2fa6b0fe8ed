// What the other page scripts ask of an element: where it is, what it is called, whether it can be used.
// Elements may belong to another frame, where `instanceof` does not hold, so kinds are told by tag name.

/** @typedef {{x: number, y: number, width: number, height: number}} Box */

const NOT_CONTENT = ["script", "style", "noscript", "template", "head", "title"];
const FRAME_TAGS = ["iframe", "frame", "object", "embed"];
const BUTTON_TYPES = ["button", "submit", "reset", "image"];

/** @type {Record<string, string>} */
const ROLES_BY_TAG = {
  button: "button", dialog: "dialog", form: "form", h1: "heading", h2: "heading", h3: "heading", h4: "heading",
  h5: "heading", h6: "heading", img: "img", li: "listitem", main: "main", nav: "navigation", ol: "list",
  option: "option", select: "combobox", table: "table", td: "cell", textarea: "textbox", tr: "row", ul: "list",
};

/** @type {Record<string, string>} */
const ROLES_BY_INPUT_TYPE = {
  button: "button", checkbox: "checkbox", file: "button", image: "button", number: "spinbutton", radio: "radio",
  range: "slider", reset: "button", search: "searchbox", submit: "button",
};

/** These scripts have a global object of their own, which the page cannot see and a navigation clears. */
const known = /** @type {{closedRoots?: WeakMap<Element, ShadowRoot>}} */ (globalThis);
const closedRoots = (known.closedRoots ??= new WeakMap());
/** @type {Map<Node, Map<Element | null, Element[]>>} The labels of each control, by root, until the script ends. */
const labelsByRoot = new Map();

/** @param {string} text */
export function normalize(text) {
  return text.replace(/\s+/g, " ").trim();
}

/** @param {Element} element */
export function isContent(element) {
  return !NOT_CONTENT.includes(element.localName);
}

/** @param {Element} element */
export function asInput(element) {
  return element.localName === "input" ? /** @type {HTMLInputElement} */ (element) : null;
}

/** @param {ShadowRoot} root No script can find a closed one, so the agent hands it over. */
export function rememberClosedRoot(root) {
  closedRoots.set(root.host, root);
}

/** @param {Element} element */
export function shadowOf(element) {
  return element.shadowRoot ?? closedRoots.get(element) ?? null;
}

/** @param {Element} element */
export function isFrame(element) {
  return FRAME_TAGS.includes(element.localName);
}

/** @param {Element} element */
export function documentIn(element) {
  return isFrame(element) ? (/** @type {HTMLIFrameElement} */ (element).contentDocument ?? null) : null;
}

/**
 * `root` and the shadow roots and same-origin frames below it.
 * @param {ParentNode} root
 * @returns {Generator<ParentNode>}
 */
export function* rootsBelow(root) {
  yield root;
  for (const element of [/** @type {Element} */ (root), ...root.querySelectorAll("*")]) {
    const inner = shadowOf(element) ?? documentIn(element);
    if (inner) yield* rootsBelow(inner);
  }
}

/**
 * @param {ParentNode} root
 * @param {string} css
 */
export function queryDeep(root, css) {
  return [...rootsBelow(root)].flatMap((inner) => [...inner.querySelectorAll(css)]);
}

/**
 * The parent as rendered: a slot, an element or a shadow host.
 * @param {Element} element
 * @returns {Element | null}
 */
export function parentOf(element) {
  return element.assignedSlot ?? element.parentElement ?? /** @type {ShadowRoot} */ (element.parentNode)?.host ?? null;
}

/** @param {Element} element */
export function isVisible(element) {
  const { width, height } = element.getBoundingClientRect();
  return width > 0 && height > 0 && element.checkVisibility({ visibilityProperty: true });
}

/** @param {Element} element */
export function isEnabled(element) {
  const control = element.closest("button, input, select, textarea, option") ?? element;
  return !control.matches(":disabled") && !element.closest("[aria-disabled=true]");
}

/**
 * The element's box in the outermost window that this script can reach.
 * @param {Element} element
 * @returns {Box}
 */
export function boxOf(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  const frame = element.ownerDocument.defaultView?.frameElement;
  if (!frame) return { x, y, width, height };
  const outer = boxOf(frame);
  return { x: x + outer.x + frame.clientLeft, y: y + outer.y + frame.clientTop, width, height };
}

/** @param {Element} element */
export function textOf(element) {
  const input = asInput(element);
  if (input) return BUTTON_TYPES.includes(input.type) ? input.value : "";
  return normalize(element.textContent ?? "");
}

/** @param {Element} element */
export function roleOf(element) {
  const stated = element.getAttribute("role");
  if (stated) return stated.split(" ")[0];
  if (element.matches("a[href], area[href]")) return "link";
  const input = asInput(element);
  return input ? (ROLES_BY_INPUT_TYPE[input.type] ?? "textbox") : (ROLES_BY_TAG[element.localName] ?? null);
}

/**
 * An element's own `labels` searches the whole document, which is too slow to do for each of many elements.
 * @param {Element} element
 */
function labelsOf(element) {
  const root = /** @type {Document | ShadowRoot} */ (element.getRootNode());
  if (labelsByRoot.size === 0) queueMicrotask(() => labelsByRoot.clear());
  const labels = labelsByRoot.get(root) ?? Map.groupBy(root.querySelectorAll("label"), (label) => label.control);
  labelsByRoot.set(root, labels);
  return labels.get(element) ?? [];
}

/**
 * What a person would call the element: its label, else its text, else what stands in for one.
 * @param {Element} element
 */
export function nameOf(element) {
  const sources = [
    () => element.getAttribute("aria-label"),
    () => (element.ariaLabelledByElements ?? labelsOf(element)).map(textOf).join(" "),
    () => (asInput(element) ? textOf(element) : (/** @type {HTMLElement} */ (element).innerText ?? textOf(element))),
    () => element.getAttribute("alt") ?? element.querySelector("img[alt]")?.getAttribute("alt"),
    () => element.getAttribute("title"),
    () => element.getAttribute("placeholder"),
  ];
  for (const source of sources) {
    const name = normalize(source() ?? "");
    if (name) return name;
  }
  return "";
}
