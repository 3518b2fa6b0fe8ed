// The page's elements, and its line for messages.

const MESSAGE_TIME = 10000;
let messageTimer = 0;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function element(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) {
    throw new Error(`the page has no #${id}`);
  }
  return found;
}

/** @param {string} text Shown over the desktop for a while. */
export function notify(text) {
  const message = element("message", HTMLElement);
  message.textContent = text;
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => message.replaceChildren(), MESSAGE_TIME);
}
