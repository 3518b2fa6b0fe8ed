// The line at the bottom of the page. News of the last action shows for a while, in place of the lasting condition.

import { element } from "./elements.js";

/** @typedef {{text: string, isError?: boolean, remedy?: {label: string, run: () => void}}} Notice */

const TOAST_MS = 10_000;

/** @type {Notice | undefined} */
let condition;
/** @type {Notice | undefined} */
let toast;
let timer = 0;

function draw() {
  const { text = "", isError = false, remedy } = toast ?? condition ?? {};
  // A screen reader reads the line again each time that it is written.
  if (element("status").textContent !== text) element("status").textContent = text;
  element("notice").classList.toggle("error", isError);
  Object.assign(element("remedy"), { hidden: !remedy, textContent: remedy?.label ?? "", onclick: remedy?.run ?? null });
}

/** @param {Notice} [notice] */
export function showCondition(notice) {
  condition = notice;
  draw();
}

/** @param {Notice} [notice] */
export function showToast(notice) {
  toast = notice;
  clearTimeout(timer);
  if (notice) timer = setTimeout(showToast, TOAST_MS);
  draw();
}

/** @param {Error} error */
export function showError(error) {
  showToast({ text: error.message, isError: true });
}
