// The menu of the toolbar and of the right mouse button.

import { copy, paste } from "./clipboard.js";
import { element, focusPage } from "./elements.js";
import { press } from "./keyboard.js";
import { askForPaste } from "./prompts.js";
import { setLayout } from "./remote.js";

/** In a narrower window, a page of the desktop's width is too small to read. */
const NARROW_PIXELS = 600;

const menu = element("menu");
const fit = /** @type {HTMLInputElement} */ (element("fit"));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/**
 * @param {number} x
 * @param {number} y
 */
export function openMenuAt(x, y) {
  menu.togglePopover(true);
  menu.style.left = `${Math.max(0, Math.min(x, innerWidth - menu.offsetWidth))}px`;
  menu.style.top = `${Math.max(0, Math.min(y, innerHeight - menu.offsetHeight))}px`;
  element("cut").focus();
}

async function pasteOwn() {
  try {
    paste(await navigator.clipboard.readText());
  } catch {
    askForPaste(paste);
  }
}

const ACTIONS = { cut: () => copy(true), copy: () => copy(false), paste: pasteOwn, "select-all": () => press("a") };
for (const [id, run] of Object.entries(ACTIONS)) {
  element(id).onclick = () => {
    menu.hidePopover();
    focusPage();
    run();
  };
}
element("show-menu").onclick = () => openMenuAt(innerWidth, element("toolbar").getBoundingClientRect().bottom);

let isChosen = false;
function layOut() {
  const { clientWidth: width, clientHeight: height } = main;
  if (!width || !height) return;
  if (!isChosen) fit.checked = width < NARROW_PIXELS;
  setLayout(fit.checked ? { width, height } : undefined);
}
fit.onchange = () => {
  isChosen = true;
  layOut();
};
new ResizeObserver(layOut).observe(main);
