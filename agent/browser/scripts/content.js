// The page as a whole: its HTML, its links, its size and its scrolling.

import { nameOf, parentOf, queryDeep } from "./dom.js";
import { byFrame } from "./boundaries.js";

/** @param {boolean} outer */
export function pageHtml(outer) {
  const root = document.documentElement;
  if (!outer) return root?.innerHTML ?? "";
  return (document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "") + (root?.outerHTML ?? "");
}

/** @typedef {{text: string, href: string | null}} Link */

/**
 * @param {Element[]} frames
 * @param {(Link[] | null)[]} answers
 * @param {number} limit
 * @returns {Link[]}
 */
export function links(frames, answers, limit) {
  const anchors = /** @type {HTMLAnchorElement[]} */ (queryDeep(document, "a[href]")).slice(0, limit);
  const own = anchors.map((anchor) => ({
    text: nameOf(anchor),
    href: typeof anchor.href === "string" ? anchor.href : anchor.getAttribute("href"),
  }));
  return [own, ...byFrame(frames, answers).values()].flat().slice(0, limit);
}

/**
 * The document, or in an application that scrolls a pane instead, the pane in the middle of the window.
 * @param {boolean} sideways
 */
function scroller(sideways) {
  /** @param {Element} element */
  const overflows = (element) =>
    sideways ? element.scrollWidth > element.clientWidth : element.scrollHeight > element.clientHeight;
  const page = document.scrollingElement ?? document.documentElement;
  if (overflows(page)) return page;
  for (let pane = document.elementFromPoint(innerWidth / 2, innerHeight / 2); pane; pane = parentOf(pane)) {
    if (overflows(pane) && /auto|scroll/.test(getComputedStyle(pane).overflow)) return pane;
  }
  return page;
}

/**
 * @param {"scrollBy" | "scrollTo"} how
 * @param {number} left
 * @param {number} top
 */
export function scrollPage(how, left, top) {
  const pane = scroller(left !== 0 && top === 0);
  const before = pane.scrollTop;
  pane[how]({ left, top, behavior: "instant" });
  return {
    moved: Math.round(pane.scrollTop - before),
    at_bottom: pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 1,
  };
}

export function viewport() {
  return { width: innerWidth, height: innerHeight };
}

export function isHidden() {
  return document.hidden;
}
