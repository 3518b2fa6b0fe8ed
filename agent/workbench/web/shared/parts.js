// The parts that the home page's bar shares with that of the other pages.

import { readOverview } from "./sandbox.js";

const PORTS_REFRESH_MS = 2000;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * Ctrl+F6 leaves a view, since a terminal or a desktop takes Tab for itself.
 * @param {Window} view
 * @param {() => void} leave
 */
export function onLeaveKey(view, leave) {
  /** @param {KeyboardEvent} event */
  const listener = (event) => {
    if (event.key !== "F6" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    leave();
  };
  view.addEventListener("keydown", listener, { capture: true });
}

export const leaveKeyHint = () =>
  make("small", { className: "bar-hint" }, make("kbd", {}, "Ctrl+F6"), " moves the keyboard to this bar and back");

/** A button, and the list of open ports that it shows. The list is read only while it is open. */
export function portsMenu() {
  const list = make("ul", {});
  const note = make("p", { className: "quiet", role: "status" }, "Loading…");
  const menu = make("section", { id: "bar-ports", popover: "auto", ariaLabel: "Open ports" }, list, note);
  // A new tab would inherit an opaque origin, in which an app has no cookies or storage.
  const target = origin === "null" ? "_self" : "_blank";
  let shown = "";
  let timer = 0;

  async function refresh() {
    try {
      const ports = (await readOverview()).ports ?? [];
      note.textContent = ports.length ? "" : "No port is open. Start a server in the sandbox, and it shows here.";
      const listed = JSON.stringify(ports.map(({ port, program }) => [port, program]));
      if (listed === shown) return;
      shown = listed;
      const links = ports.map(({ port, program, url }) =>
        make("a", { href: url, target, rel: "noreferrer" }, `Port ${port} `, make("small", {}, program ?? "")),
      );
      list.replaceChildren(...links.map((link) => make("li", {}, link)));
    } catch (error) {
      note.textContent = `The ports cannot be read: ${/** @type {Error} */ (error).message}`;
    }
  }

  menu.addEventListener("toggle", () => {
    clearInterval(timer);
    if (!menu.matches(":popover-open")) return;
    // The links' tickets may have expired since the last time.
    shown = "";
    list.replaceChildren();
    timer = setInterval(() => document.hidden || refresh(), PORTS_REFRESH_MS);
    refresh();
  });
  // A click in a frame reaches this page only as a loss of focus.
  addEventListener("blur", () => menu.togglePopover(false));
  return [make("button", { type: "button", popoverTargetElement: menu }, "Ports"), menu];
}
