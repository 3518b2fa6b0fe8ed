// xterm.js, set up to agree with the shell on widths and with the person on copy and paste.

import { FitAddon } from "./vendor/addon-fit.mjs";
import { Terminal } from "./vendor/xterm.mjs";
import { WIDE, ZERO } from "./widths.js";

const KEY_C = 67;
const KEY_V = 86;

/** A line editor moves the cursor by the C library's widths. With any others, the screen shows another line. */
function shellWidths() {
  const widths = new Uint8Array(0x110000).fill(1);
  for (const [first, last] of ZERO) widths.fill(0, first, last + 1);
  for (const [first, last] of WIDE) widths.fill(2, first, last + 1);
  return {
    version: "libc",
    wcwidth: (/** @type {number} */ code) => widths[code],
    /**
     * Bit 0 joins the character to the cell before it, and the next two bits are that cell's width.
     * @param {number} code
     * @param {number} preceding
     */
    charProperties(code, preceding) {
      const cell = preceding & 0b110;
      return widths[code] === 0 && cell !== 0 ? cell | 1 : widths[code] << 1;
    },
  };
}

/**
 * `keyCode` names the Latin letter on any layout, as the browser's own shortcuts do.
 * @param {KeyboardEvent} event
 * @returns {boolean} Whether the key is for the shell.
 */
function isForShell(event) {
  if (!event.ctrlKey || event.altKey || event.metaKey) return true;
  if (event.keyCode === KEY_C && event.shiftKey) {
    event.preventDefault();
    // Unlike `navigator.clipboard`, this works over plain HTTP and on an opaque origin.
    if (event.type === "keydown") document.execCommand("copy");
    return false;
  }
  // The browser pastes. On a Mac it does so for Cmd+V.
  return event.keyCode !== KEY_V || navigator.platform.startsWith("Mac");
}

/** @param {HTMLElement} frame */
export function openScreen(frame) {
  const screen = new Terminal({
    allowProposedApi: true,
    cursorBlink: true,
    fontFamily: getComputedStyle(frame).getPropertyValue("--mono"),
    fontSize: 14,
    scrollback: 10000,
    theme: { background: "#14171c", foreground: "#e6e9ee" },
  });
  screen.unicode.register(shellWidths());
  screen.unicode.activeVersion = "libc";
  screen.attachCustomKeyEventHandler(isForShell);
  const fitter = new FitAddon();
  screen.loadAddon(fitter);
  screen.open(frame);
  fitter.fit();
  new ResizeObserver(() => fitter.fit()).observe(frame);
  return screen;
}
