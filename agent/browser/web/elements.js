// This page's own elements.

/** @param {string} id */
export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
export const screen = /** @type {HTMLImageElement} */ (element("screen"));
/** Holds the focus while keys go to the remote page, so that pasting and input methods work. */
export const keyboard = /** @type {HTMLTextAreaElement} */ (element("keyboard"));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function focusPage() {
  keyboard.focus({ preventScroll: true });
}
