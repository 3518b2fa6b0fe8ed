// Makes a paste give what was copied last, on the person's own computer or on the desktop.
//
// The desktop is not trusted. It gets the person's text only when they paste it, and its own text goes to their
// clipboard only just after they did something that copies.

import { element, notify } from "./elements.js";

/** @typedef {{text: string, hasFiles: boolean, time: number}} Pasted What a paste event held. */

const MAX_BYTES = 1024 * 1024;
/** For how many milliseconds after a key or a click a copy on the desktop counts as the person's. */
const COPY_WINDOW = 5000;
/** How long after a copy's key or menu, and after any other click, a paste waits to hear of that copy. */
const COPY_DELAY = 3000;
const CLICK_DELAY = 400;

export class Clipboard {
  /** @type {WebSocket | undefined} */
  #socket;
  #field = element("clipboard-text", HTMLTextAreaElement);
  #question = element("which-clipboard", HTMLDialogElement);
  /** @type {string | null} The text that was copied on the desktop. */
  #copied = null;
  /** @type {"own" | "desktop" | "unknown"} Which clipboard a paste should give. */
  #newest = "own";
  #actedAt = -Infinity;
  #copyDueAt = -Infinity;
  #agreedAt = -Infinity;
  #isPersonsCopy = false;
  #menuIsOpen = false;
  #onCopy = () => {};

  /** @param {HTMLElement} screen */
  constructor(screen) {
    this.#field.addEventListener("input", () => {
      if (this.#send(this.#field.value)) this.#newest = "desktop";
    });
    // While a button is down, noVNC lays an element of its own over the screen.
    const onRelease = (/** @type {PointerEvent} */ event) => {
      this.#noteChoice();
      this.#menuIsOpen = event.button === 2;
    };
    screen.addEventListener("pointerdown", () => addEventListener("pointerup", onRelease, { once: true }));
    // A page cannot see a copy that is made elsewhere, but it can see that the person has been away.
    const doubt = () => {
      if (this.#newest === "desktop") this.#newest = "unknown";
    };
    addEventListener("blur", doubt);
    document.addEventListener("visibilitychange", doubt);
    for (const name of ["copy", "cut"]) document.addEventListener(name, () => (this.#newest = "own"));
  }

  /** @param {WebSocket} socket */
  attach(socket) {
    this.#socket = socket;
    this.emptied();
  }

  /** The person has pressed a key that copies. */
  expectCopy() {
    this.#actedAt = performance.now();
    this.#copyDueAt = this.#actedAt + COPY_DELAY;
  }

  /** @param {string} key Any other key that the person has pressed. In a menu, a letter chooses an item. */
  noteKey(key) {
    if (key === "Enter" || (this.#menuIsOpen && !key.startsWith("Arrow"))) this.#noteChoice();
  }

  /** The person has clicked or pressed Enter, perhaps on a Copy button or in a menu. */
  #noteChoice() {
    this.#actedAt = performance.now();
    this.#copyDueAt = Math.max(this.#copyDueAt, this.#actedAt + (this.#menuIsOpen ? COPY_DELAY : CLICK_DELAY));
    this.#menuIsOpen = false;
  }

  /** Something was copied on the desktop. Its text follows. */
  copying() {
    this.#copied = null;
    this.#newest = document.hasFocus() ? "desktop" : "unknown";
    this.#isPersonsCopy = performance.now() - this.#actedAt < COPY_WINDOW;
    this.#copyDueAt = -Infinity;
    this.#onCopy();
  }

  /** @param {string | null} text `null` if what was copied is no text, or is over the limit. */
  async copied(text) {
    this.#copied = text;
    this.#field.value = text ?? "";
    if (!this.#isPersonsCopy || !document.hasFocus()) return;
    if (text === null) {
      notify("This can be pasted only on the desktop. Your own clipboard takes only text, up to 1 MiB.");
    } else if (!(await writeOwnClipboard(text))) {
      notify("The browser kept this text out of your own clipboard. It is in the Clipboard panel.");
    } else if (this.#copied === text) {
      // The two now agree, so any other text there is newer.
      this.#newest = "own";
      this.#agreedAt = performance.now();
    }
  }

  emptied() {
    this.#copied = null;
    this.#field.value = "";
    this.#newest = "own";
  }

  /**
   * Sends the person's text, if that is what they mean to paste. Says why if there is nothing to paste.
   *
   * @param {Pasted | undefined} pasted Missing if the browser does not paste on the key that was pressed.
   * @returns {Promise<boolean>} Whether the desktop's clipboard now holds what they mean.
   */
  async preparePaste(pasted) {
    await this.#hearOfCopy();
    if (this.#newest === "desktop" || (pasted && pasted.time < this.#agreedAt)) return true;
    const own = pasted?.text ?? (await navigator.clipboard?.readText().catch(() => undefined));
    if (own === undefined) {
      notify("The browser did not let this page read your clipboard. Paste into the Clipboard panel first.");
      return false;
    }
    const text = withUnixLines(own);
    // Of two copies of one text, the desktop's also has the formatting.
    if (text === "" ? !pasted?.hasFiles : text === withUnixLines(this.#copied ?? "")) return true;
    if (this.#newest === "unknown") {
      const answer = await this.#ask();
      if (answer === "desktop") this.#newest = answer;
      if (answer !== "own") return answer === "desktop";
    }
    if (text === "") {
      notify("Nothing was pasted: your clipboard holds an image or a file, and only text can go to the desktop.");
      return false;
    }
    if (!this.#send(text)) return false;
    this.#field.value = text;
    this.#newest = "own";
    return true;
  }

  /** @returns {Promise<void>} */
  #hearOfCopy() {
    return new Promise((resolve) => {
      const wait = this.#copyDueAt - performance.now();
      this.#onCopy = resolve;
      if (wait > 0) setTimeout(resolve, wait);
      else resolve();
    });
  }

  /** @returns {Promise<string>} */
  #ask() {
    this.#question.returnValue = "";
    this.#question.showModal();
    return new Promise((resolve) => {
      this.#question.addEventListener("close", () => resolve(this.#question.returnValue), { once: true });
    });
  }

  /** @param {string} text */
  #send(text) {
    const bytes = new Blob([text]).size;
    if (bytes > MAX_BYTES) {
      notify(`Nothing was pasted: the text has ${bytes.toLocaleString("en")} bytes, and the limit is 1 MiB.`);
      return false;
    }
    this.#copied = null;
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(text);
    return true;
  }
}

/** @param {string} text */
const withUnixLines = (text) => text.replaceAll("\r\n", "\n");

/** @param {string} text */
async function writeOwnClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Browsers refuse that in frames and without TLS, where the older way still works.
    const fill = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return copied;
  }
}
