// Where a script cannot go by itself: closed shadow roots and frames of other origins. These functions list the
// places, and the agent looks into them through DevTools.

import { documentIn, isFrame, isVisible, queryDeep, rememberClosedRoot, rootsBelow, shadowOf } from "./dom.js";

/** The elements that the DOM standard lets have a shadow root. */
const HOST_TAG = /^(article|aside|blockquote|body|div|footer|h[1-6]|header|main|nav|p|section|span)$|-/;

/** This document, and those of the same-origin frames in it. */
export function ownDocuments() {
  return [...rootsBelow(document)].filter((root) => root.nodeType === Node.DOCUMENT_NODE);
}

/** @param {Element} element */
export function mayHideRoot(element) {
  return HOST_TAG.test(element.localName) && !shadowOf(element);
}

/**
 * The elements that may have a closed shadow root which is not yet known.
 * @param {ParentNode} root
 */
export function possibleHosts(root = document) {
  const isDrawn = (/** @type {Element} */ element) =>
    element.checkVisibility() || getComputedStyle(element).display === "contents";
  return queryDeep(root, "*").filter((one) => mayHideRoot(one) && isDrawn(one));
}

/**
 * @param {Element[]} hosts
 * @param {number} count
 */
export function takeHosts(hosts, count) {
  return hosts.splice(-count);
}

/**
 * @param {Element[]} hosts
 * @param {ShadowRoot} root
 */
export function addClosedRoot(hosts, root) {
  rememberClosedRoot(root);
  for (const host of possibleHosts(root)) hosts.push(host);
}

/** The visible frames whose documents belong to another origin. */
export function foreignFrames() {
  return queryDeep(document, "*").filter((element) => isFrame(element) && !documentIn(element) && isVisible(element));
}

/**
 * A reader's first two arguments are the foreign frames, and what the same reader answered in each of them.
 * @template T
 * @param {Element[]} frames
 * @param {(T | null)[]} answers
 * @returns {Map<Element, T>}
 */
export function byFrame(frames, answers) {
  return new Map(answers.flatMap((answer, at) => (answer === null ? [] : [[frames[at], answer]])));
}
