// Sends what a person types to the desktop, as the characters that their own layout gives.
//
// The keys go to a hidden text field, since only there do dead keys, input methods and a phone's keyboard work.

import { notify } from "./elements.js";
import { getKeysym } from "./vendor/novnc/core/input/util.js";

/** @typedef {import("./vendor/novnc/core/rfb.js").default} RFB */
/** @typedef {import("./clipboard.js").Clipboard} Clipboard */
/** @typedef {import("./clipboard.js").Pasted} Pasted */
/** @typedef {"Control" | "Alt" | "Shift"} Modifier */

/** What the field holds at rest, so that a phone's Backspace has something to delete. */
const PADDING = "\n".repeat(100);
/** How many milliseconds an application gets to fetch a paste, before an Enter can overtake it. */
const PASTE_TIME = 100;
const COMPOSING_KEY_CODE = 229;
const UNICODE_SYMBOLS = 0x1000000;
/** These are not sent as keys: a character already shows their effect, and modifiers are sent as a state. */
const LOCAL_KEYS = ["Shift", "Control", "Alt", "Meta", "AltGraph", "CapsLock", "NumLock"];
const IS_APPLE = /Mac|iPhone|iPad/.test(navigator.platform);

export class Keyboard {
  /** @type {RFB | undefined} */
  #desktop;
  #field;
  #clipboard;
  /** The field's text that the desktop has got. */
  #sent = PADDING;
  /** @type {Modifier[]} */
  #modifiers = [];
  /** @type {Map<string, number>} The symbols that are down, by their physical key. */
  #held = new Map();
  #afterDeadKey = false;
  #clicks = 0;
  /** @type {((data: Pasted | undefined) => void) | undefined} Takes the paste event of a key that was just pressed. */
  #onPaste;
  /** Keys wait behind a paste. */
  #queue = Promise.resolve();

  /**
   * @param {HTMLTextAreaElement} field
   * @param {HTMLElement} screen
   * @param {Clipboard} clipboard
   */
  constructor(field, screen, clipboard) {
    this.#field = field;
    this.#clipboard = clipboard;
    field.addEventListener("keydown", (event) => this.#keyDown(event));
    field.addEventListener("keyup", (event) => this.#keyUp(event));
    field.addEventListener("input", (event) => /** @type {InputEvent} */ (event).isComposing || this.#sendText());
    field.addEventListener("compositionstart", () => field.classList.add("composing"));
    field.addEventListener("compositionend", () => this.#sendText());
    field.addEventListener("paste", (event) => {
      event.preventDefault();
      const data = event.clipboardData;
      const hasFiles = data?.types.includes("Files") ?? false;
      const pasted = { text: data?.getData("text/plain") ?? "", hasFiles, time: event.timeStamp };
      if (this.#onPaste) this.#onPaste(pasted);
      else this.#paste(Promise.resolve(pasted), ["Shift"], "Insert");
    });
    field.addEventListener("focus", () => this.#resetField());
    field.addEventListener("blur", () => this.#releaseAll());
    screen.addEventListener("pointerdown", (event) => {
      this.#clicks++;
      this.#setModifiers(modifiersOf(event));
      this.#resetField();
    });
  }

  /** @param {RFB} desktop */
  attach(desktop) {
    this.#desktop = desktop;
    this.#releaseAll();
  }

  /** @param {string} key A character, or a key's name as in `KeyboardEvent.key`. */
  press(key) {
    this.#send(symbolOf(key));
    this.#resetField();
  }

  /** @param {KeyboardEvent} event */
  #keyDown(event) {
    if (event.isComposing || event.keyCode === COMPOSING_KEY_CODE) return;
    const modifiers = modifiersOf(event);
    if (LOCAL_KEYS.includes(event.key)) {
      // Alt waits for another key. By itself it would open a menu, each time that the person switches windows.
      this.#setModifiers(modifiers.filter((name) => name !== "Alt" || this.#modifiers.includes(name)));
      return;
    }
    const isShortcut = modifiers.some((name) => name !== "Shift");
    const key = isShortcut ? shortcutKey(event) : event.key;
    const symbol = isCharacter(key) ? symbolOf(key) : getKeysym(event);
    const completesDeadKey = this.#afterDeadKey && isCharacter(key) && !isShortcut;
    this.#afterDeadKey = key === "Dead";
    // The field's `input` event brings these.
    if (symbol === null || completesDeadKey) return;

    this.#resetField();
    const command = modifiers.includes("Control") && !modifiers.includes("Alt") ? key.toLowerCase() : "";
    if (command === "v" || (key === "Insert" && modifiers.join() === "Shift")) {
      // The browser goes on to its paste event: the one way to the text that needs no permission.
      const data = this.#nextPaste();
      // Cmd+V pastes in a terminal too, and Ctrl+V does not.
      if (event.metaKey && !event.shiftKey) this.#paste(data, ["Shift"], "Insert");
      else this.#paste(data, modifiers, key);
      return;
    }
    event.preventDefault();
    if (["c", "x", "insert"].includes(command) || (key === "Delete" && event.shiftKey)) {
      this.#clipboard.expectCopy();
    } else {
      this.#clipboard.noteKey(key);
    }
    this.#setModifiers(modifiers);
    if (event.metaKey) {
      // A Mac tells of no release while Cmd is down. And Cmd+C must not interrupt a terminal's program.
      this.#send(key === "c" ? symbolOf("Insert") : symbol);
    } else if (event.code === "" || (isCharacter(key) && !isAscii(key))) {
      // The desktop lends a key to such a character, and may need it back.
      this.#send(symbol);
    } else {
      const held = this.#held.get(event.code) ?? symbol;
      this.#held.set(event.code, held);
      this.#send(held, true);
    }
  }

  /** @param {KeyboardEvent} event */
  #keyUp(event) {
    this.#send(this.#held.get(event.code) ?? null, false);
    this.#held.delete(event.code);
    const still = modifiersOf(event);
    this.#setModifiers(this.#modifiers.filter((name) => still.includes(name)));
  }

  /** Types the difference between the field and what was sent. A phone's keyboard also corrects earlier words. */
  #sendText() {
    this.#field.classList.remove("composing");
    this.#afterDeadKey = false;
    const [before, now] = [[...this.#sent], [...this.#field.value]];
    let same = 0;
    while (same < before.length && before[same] === now[same]) same++;
    const erased = [...new Intl.Segmenter().segment(before.slice(same).join(""))].map(() => "Backspace");
    this.#releaseAll();
    for (const key of [...erased, ...now.slice(same)]) this.#send(symbolOf(key));
    this.#sent = this.#field.value;
    // Not every time, since that would break off the next syllable of Korean.
    if (this.#sent.length < PADDING.length / 2) this.#resetField();
  }

  #resetField() {
    if (this.#field.classList.contains("composing")) return;
    if (this.#field.value !== PADDING) this.#field.value = PADDING;
    this.#sent = PADDING;
    this.#field.setSelectionRange(PADDING.length, PADDING.length);
  }

  /** @returns {Promise<Pasted | undefined>} */
  #nextPaste() {
    return new Promise((resolve) => {
      /** @param {Pasted | undefined} data */
      const take = (data) => {
        if (this.#onPaste === take) this.#onPaste = undefined;
        resolve(data);
      };
      this.#onPaste = take;
      setTimeout(() => take(undefined));
    });
  }

  /**
   * @param {Promise<Pasted | undefined>} data
   * @param {Modifier[]} modifiers
   * @param {string} key
   */
  #paste(data, modifiers, key) {
    // The clipboard may ask the person a question, and no key may stay down meanwhile.
    this.#releaseAll();
    const clicks = this.#clicks;
    this.#queue = this.#queue.then(async () => {
      if (!(await this.#clipboard.preparePaste(await data))) return;
      // The mouse does not wait, and may have moved the focus to where the text does not belong.
      if (this.#clicks !== clicks) return notify("Nothing was pasted, since you clicked before it was ready. Paste again.");
      const symbols = [...modifiers, key].map((name) => symbolOf(name) ?? 0);
      for (const symbol of symbols) this.#desktop?.sendKey(symbol, "", true);
      for (const symbol of symbols.reverse()) this.#desktop?.sendKey(symbol, "", false);
      await new Promise((resolve) => setTimeout(resolve, PASTE_TIME));
    });
  }

  /** @param {Modifier[]} wanted */
  #setModifiers(wanted) {
    for (const name of this.#modifiers) if (!wanted.includes(name)) this.#send(symbolOf(name), false);
    for (const name of wanted) if (!this.#modifiers.includes(name)) this.#send(symbolOf(name), true);
    this.#modifiers = wanted;
  }

  #releaseAll() {
    for (const symbol of this.#held.values()) this.#send(symbol, false);
    this.#held.clear();
    this.#setModifiers([]);
  }

  /**
   * @param {number | null} symbol
   * @param {boolean} [down] Without it, the key is pressed and released.
   */
  #send(symbol, down) {
    if (symbol !== null) this.#queue = this.#queue.then(() => this.#desktop?.sendKey(symbol, "", down));
  }
}

/** @param {string} key */
const isCharacter = (key) => [...key].length === 1;

/** @param {string} character */
const isAscii = (character) => character <= "~";

/** @param {string} key */
function symbolOf(key) {
  const name = { "\n": "Enter", "\t": "Tab" }[key] ?? key;
  return getKeysym({ key: name }) ?? (isCharacter(key) ? UNICODE_SYMBOLS + (key.codePointAt(0) ?? 0) : null);
}

/**
 * The modifiers that the desktop should see. Cmd is Ctrl there.
 *
 * @param {KeyboardEvent | PointerEvent} event
 * @returns {Modifier[]}
 */
function modifiersOf(event) {
  const key = "key" in event ? event.key : "";
  // Windows reports AltGr as Ctrl and Alt, and a Mac's Option is Alt. They only choose a character.
  const isOption = IS_APPLE && event.altKey && !event.ctrlKey && !event.metaKey;
  const chooses = key === "AltGraph" || (isCharacter(key) && (isOption || event.getModifierState("AltGraph")));
  /** @type {Modifier[]} */
  const modifiers = [];
  if ((event.ctrlKey || event.metaKey) && !chooses) modifiers.push("Control");
  if (event.altKey && !chooses) modifiers.push("Alt");
  if (event.shiftKey) modifiers.push("Shift");
  return modifiers;
}

/**
 * A shortcut's letter is the Latin one on its key, whatever the layout's script and the state of Caps Lock.
 *
 * @param {KeyboardEvent} event
 */
function shortcutKey({ key, code, shiftKey }) {
  if (!isCharacter(key)) return key;
  const letter = isAscii(key) ? key : (/^Key([A-Z])$/.exec(code)?.[1] ?? key);
  return shiftKey ? letter.toUpperCase() : letter.toLowerCase();
}
