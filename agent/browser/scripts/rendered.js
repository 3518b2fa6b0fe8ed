// Walks the page as it is drawn: through shadow roots, slots and frames, with what fields show and what CSS adds, and
// without what a person cannot see. Text that only has to be scrolled to counts as seen.

import { asInput, documentIn, isFrame, shadowOf } from "./dom.js";

/**
 * @typedef {object} Visitor
 * @property {(element: Element, display: string, isSeen: boolean) => (() => void) | false} enter Returns what to do on
 *   leaving the element, or `false` to skip it. An element that is not seen itself may hold one that is.
 * @property {(text: string, keepsSpaces: boolean) => void} text Unless it keeps spaces, each run of them is one.
 * @property {(frame: Element) => void} foreignFrame
 */

/**
 * What an element passes down to its content.
 * @typedef {object} Inherited
 * @property {CSSStyleDeclaration} style
 * @property {boolean} isClipped It lies in a box that has no room and cuts off what overflows.
 * @property {boolean} clipsAbsolute That box also holds absolutely positioned elements.
 * @property {boolean} paintsText A background is drawn in the shape of the text.
 */

/** Elements that are never drawn, although their `display` does not say so. */
const UNDRAWN = new Set([
  "clipPath", "defs", "desc", "mask", "metadata", "noscript", "script", "style", "symbol", "title",
]);
/** Their children are for browsers that cannot show the element. */
const REPLACED = new Set(["audio", "canvas", "img", "meter", "progress", "video"]);
/** An offset of this many pixels is meant to put something out of sight. */
const FAR_AWAY = 999;
/** @type {Record<string, string>} */
const DEFAULT_LABELS = { submit: "Submit", reset: "Reset" };

/**
 * Sites make sections transparent until they are scrolled to, and then fade them in.
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 */
function willFadeIn(element, style) {
  const isPrepared = parseFloat(style.transitionDuration) > 0 || style.transform !== "none";
  const isBelow = () => element.getBoundingClientRect().top >= (element.ownerDocument.defaultView?.innerHeight ?? 0);
  if (isPrepared && !/absolute|fixed/.test(style.position) && isBelow()) return true;
  if (style.animationName === "none" && !isPrepared) return false;
  return element.getAnimations().some((animation) => animation.playState === "running");
}

/**
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 */
function isOffScreen(element, style) {
  const { left, top, right, bottom, width, height } = element.getBoundingClientRect();
  const view = element.ownerDocument.defaultView?.visualViewport ?? { width: Infinity, height: Infinity };
  // A fixed element inside a transformed one has an offset parent, and scrolls with it.
  if (style.position === "fixed" && !(/** @type {HTMLElement} */ (element).offsetParent) && width * height > 0) {
    return right <= 0 || bottom <= 0 || left + 1 > view.width || top + 1 > view.height;
  }
  return (right <= 0 && parseFloat(style.left) <= -FAR_AWAY) || (bottom <= 0 && parseFloat(style.top) <= -FAR_AWAY);
}

/**
 * Whether nothing in the element can be seen.
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 */
function hidesAll(element, style) {
  if (style.opacity === "0" && !willFadeIn(element, style)) return true;
  if (/^(inset\((50|100)%\)|circle\(0(px|%)[ )])/.test(style.clipPath)) return true;
  if (style.transform.startsWith("matrix(0, 0, 0, 0,") || style.scale === "0") return true;
  if (style.position === "static") return false;
  return /^rect\(([01]px,? ?){4}\)$/.test(style.clip) || isOffScreen(element, style);
}

/**
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 */
function hasNoArea(element, style) {
  // The overflow of these two applies to the window.
  if (style.overflow === "visible" || style.display === "inline" || element.matches("html, body")) return false;
  const { clientWidth, clientHeight } = element;
  return (style.overflowX !== "visible" && clientWidth <= 1) || (style.overflowY !== "visible" && clientHeight <= 1);
}

/**
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 * @param {Inherited} [outer]
 * @returns {Inherited}
 */
function inherit(element, style, outer) {
  const { position } = style;
  const escapes = position === "fixed" || (position === "absolute" && !outer?.clipsAbsolute);
  const wasClipped = Boolean(outer?.isClipped) && !escapes;
  const isClipped = wasClipped || (style.display !== "contents" && hasNoArea(element, style));
  const clipsAbsolute = isClipped && (position !== "static" || (wasClipped && Boolean(outer?.clipsAbsolute)));
  return { style, isClipped, clipsAbsolute, paintsText: outer?.paintsText || style.backgroundClip === "text" };
}

/** @param {Inherited} inherited */
function showsText({ style, isClipped, paintsText }) {
  if (isClipped || style.visibility !== "visible" || parseFloat(style.textIndent) <= -FAR_AWAY) return false;
  if (!/^rgba\(.*, 0\)$/.test(style.color) || paintsText) return true;
  // Document viewers lay transparent text over its picture.
  return style.position === "absolute" || style.textShadow !== "none" || style.webkitTextStrokeWidth !== "0px";
}

/**
 * What a field shows, or `null` if the element is no field.
 * @param {Element} element
 */
function shownValue(element) {
  if (element.localName === "select") {
    const list = /** @type {HTMLSelectElement} */ (element);
    const options = list.multiple || list.size > 1 ? list.options : list.selectedOptions;
    return [...options].filter((option) => !option.hidden).map((option) => option.label).join("\n");
  }
  if (!asInput(element) && element.localName !== "textarea") return null;
  const { type, value, placeholder, checked, files } = /** @type {HTMLInputElement} */ (element);
  if (type === "checkbox") return checked ? "☑" : "☐";
  if (type === "radio") return checked ? "◉" : "○";
  if (type === "file") return [...(files ?? [])].map((file) => file.name).join(", ");
  if (["range", "color", "image"].includes(type)) return "";
  const isMasked = type === "password" || /disc|circle|square/.test(textSecurity(getComputedStyle(element)));
  return (isMasked ? value.replace(/./gsu, "•") : value) || placeholder || (DEFAULT_LABELS[type] ?? "");
}

/** @param {CSSStyleDeclaration} style */
function textSecurity(style) {
  return style.getPropertyValue("-webkit-text-security");
}

/**
 * The strings in a `content` property, without its pictures, its alternative text and the glyphs of icon fonts.
 * @param {string} content
 */
function generatedText(content) {
  let text = "";
  for (const [token, string] of content.matchAll(/[\w-]+\((?:"(?:\\.|[^"])*"|[^)])*\)|"((?:\\.|[^"])*)"|\//gs)) {
    if (token === "/") break;
    text += string ?? "";
  }
  text = text.replace(/\\(?:([\da-f]+) ?|(.))/gs, (_, code, sign) => sign ?? String.fromCodePoint(parseInt(code, 16)));
  return text.replace(/[\p{Private_Use}\u200b]/gu, "");
}

/**
 * The nodes that are drawn inside an element.
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 * @returns {Node[]}
 */
function drawnChildren(element, style) {
  const { localName } = element;
  if (REPLACED.has(localName) || style.contentVisibility === "hidden") return [];
  if (localName === "details" && getComputedStyle(element, "::details-content").contentVisibility === "hidden") {
    return [...element.querySelectorAll(":scope > summary:first-of-type")];
  }
  const assigned = localName === "slot" ? /** @type {HTMLSlotElement} */ (element).assignedNodes?.() : [];
  return assigned?.length ? assigned : [...(shadowOf(element) ?? element).childNodes];
}

/**
 * Chromium shows a text or JSON file in a `<pre>`, beside controls of its own.
 * @param {Document} page
 */
function rootOf(page) {
  return (/html|xml/.test(page.contentType) ? null : page.querySelector("body > pre")) ?? page.documentElement;
}

/**
 * It keeps a stack of its own, since a page decides how deep it is.
 * @param {Visitor} visitor
 */
export function walkRendered(visitor) {
  if (document.contentType === "application/pdf") {
    throw new TypeError("the tab shows a PDF, which is not read here; convert its address to Markdown as a document");
  }
  /** @type {(() => void)[]} */
  const steps = [];

  /** @type {(text: string, inherited: Inherited) => void} */
  const visitText = (text, inherited) => {
    const { whiteSpaceCollapse, textTransform, fontSize } = inherited.style;
    const isBlank = !text.trim();
    if (!isBlank && (fontSize === "0px" || !showsText(inherited))) return;
    if (textTransform === "uppercase") text = text.toUpperCase();
    if (textTransform === "lowercase") text = text.toLowerCase();
    if (textTransform === "capitalize") text = text.replace(/(?<=^|\s)\p{Ll}/gu, (letter) => letter.toUpperCase());
    if (whiteSpaceCollapse === "collapse") visitor.text(text.replace(/[ \t\r\n]+/g, " "), false);
    else visitor.text(whiteSpaceCollapse === "preserve-breaks" ? text.replace(/[ \t]+/g, " ") : text, true);
  };

  /** @type {(element: Element, pseudo: string, outer: Inherited) => void} */
  const visitGenerated = (element, pseudo, outer) => {
    const style = getComputedStyle(element, pseudo);
    if (!style.content.includes('"') || style.display === "none" || style.opacity === "0") return;
    const text = generatedText(style.content);
    if (text.trim()) visitText(style.display === "inline" ? text : ` ${text} `, { ...outer, style });
  };

  /** @type {(element: Element, outer?: Inherited) => void} */
  const visitElement = (element, outer) => {
    const style = getComputedStyle(element);
    const { display } = style;
    const hasBox = display !== "contents";
    if (display === "none" || UNDRAWN.has(element.localName) || (hasBox && hidesAll(element, style))) return;
    const inherited = inherit(element, style, outer);
    const isSeen = !inherited.isClipped && style.visibility === "visible";
    if (!isSeen && element.localName === "br") return;
    const leave = visitor.enter(element, display, isSeen);
    if (!leave) return;
    steps.push(leave);

    const value = shownValue(element);
    if (value !== null) {
      if (!value || !showsText(inherited)) return;
      visitor.text(" ", false);
      visitor.text(value, true);
      return visitor.text(" ", false);
    }
    if (isFrame(element)) {
      const inner = documentIn(element);
      if (isSeen && !inner) visitor.foreignFrame(element);
      if (isSeen && inner?.documentElement) steps.push(() => visitElement(rootOf(inner)));
      // An <object> that cannot be loaded shows its children.
      if (inner || element.localName !== "object" || /** @type {HTMLObjectElement} */ (element).contentWindow) return;
    }
    visitGenerated(element, "::before", inherited);
    steps.push(() => visitGenerated(element, "::after", inherited));
    for (const child of drawnChildren(element, style).reverse()) {
      const { nodeType, nodeValue } = child;
      if (nodeType === Node.ELEMENT_NODE) steps.push(() => visitElement(/** @type {Element} */ (child), inherited));
      else if (nodeType === Node.TEXT_NODE) steps.push(() => visitText(nodeValue ?? "", inherited));
    }
  };

  if (document.documentElement) visitElement(rootOf(document));
  while (steps.length) steps.pop()?.();
}

/**
 * Whether the element has lines of its own.
 * @param {Element} element
 * @param {string} display
 */
export function isBlock(element, display) {
  return isFrame(element) || !/^(inline|contents|ruby|math|table-cell)/.test(display);
}
