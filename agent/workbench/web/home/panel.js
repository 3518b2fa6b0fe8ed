// The frame of one view. It hands the keyboard in and out, and loads again once the cause of an error is gone.

import { make, onLeaveKey } from "../shared/parts.js";
import { address, retry } from "../shared/sandbox.js";

const CHECK_EVERY_MS = 1000;

export class Panel {
  /** @type {HTMLElement | undefined} What had the focus when the keyboard left. */
  #focused;
  #isRecovering = false;

  /**
   * @param {import("../shared/sandbox.js").View} view
   * @param {{ onLoad: () => void, onLeave: () => void }} listener
   */
  constructor(view, { onLoad, onLeave }) {
    this.url = address(view.path);
    this.frame = make("iframe", { id: `view-${view.id}`, title: view.label, src: this.url, role: "tabpanel" });
    this.frame.allow = "clipboard-read; clipboard-write; fullscreen";
    this.frame.addEventListener("load", () => {
      this.frame.dataset.loaded = "";
      this.#focused = /** @type {HTMLElement | undefined} */ (this.frame.contentDocument?.activeElement);
      const inside = this.#window;
      inside?.addEventListener("focusin", ({ target }) => (this.#focused = /** @type {HTMLElement} */ (target)));
      if (inside) onLeaveKey(inside, onLeave);
      onLoad();
    });
    // Not every browser reports a frame that failed to load.
    setInterval(() => this.#recover(), CHECK_EVERY_MS);
  }

  get isLoaded() {
    return "loaded" in this.frame.dataset;
  }

  /** Null while the frame holds a page of another origin, as a browser's own error page is. */
  get #window() {
    return this.frame.contentDocument?.defaultView ?? null;
  }

  get #hasFailed() {
    const [load] = this.#window?.performance.getEntriesByType("navigation") ?? [];
    return !this.#window || /** @type {PerformanceNavigationTiming} */ (load)?.responseStatus >= 400;
  }

  enter() {
    const focused = this.#focused;
    this.frame.contentWindow?.focus();
    focused?.focus({ preventScroll: true });
    this.#window?.dispatchEvent(new Event("enterview"));
  }

  async #recover() {
    if (this.#isRecovering || this.frame.inert || !this.#hasFailed) return;
    this.#isRecovering = true;
    await retry(async () => {
      if (this.frame.inert || !this.#hasFailed) return;
      const answer = await fetch(this.url);
      if (!answer.ok) throw new Error(`status ${answer.status}`);
      if (this.#hasFailed) this.frame.contentWindow?.location.replace(this.url);
      // Loading again before this load has ended would cancel it.
      await new Promise((resolve) => {
        this.frame.addEventListener("load", resolve, { once: true });
        setTimeout(resolve, 30 * CHECK_EVERY_MS);
      });
    });
    this.#isRecovering = false;
  }
}
