// The sandbox's home page: a tab for each view that the image has. A view is loaded when first shown, and then kept.

import { leaveKeyHint, make, onLeaveKey, portsMenu } from "../shared/parts.js";
import { readOverview, readViews, retry } from "../shared/sandbox.js";
import { Panel } from "./panel.js";

/** @typedef {import("../shared/sandbox.js").View} View */

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {View} view */
const tabOf = (view) => element(`tab-${view.id}`);

const [{ name }, views] = await retry(
  () => Promise.all([readOverview(), readViews()]),
  (error) => (element("status").textContent = `The sandbox does not answer (${error.message}). Trying again…`),
);
/** @type {Map<View, Panel>} */
const panels = new Map();
let current = views[0];

/** @param {View} view */
function addPanel(view) {
  const panel = new Panel(view, {
    onLoad() {
      if (view !== current) return;
      element("status").textContent = "";
      // Unless the keyboard has moved on in the meantime.
      if (document.activeElement === panel.frame && document.hasFocus()) panel.enter();
    },
    onLeave: () => tabOf(view).focus(),
  });
  panels.set(view, panel);
  element("views").append(panel.frame);
  return panel;
}

/** @param {View} view */
function show(view) {
  current = view;
  const shown = panels.get(view) ?? addPanel(view);
  for (const panel of panels.values()) panel.frame.inert = panel !== shown;
  for (const other of views) {
    Object.assign(tabOf(other), { ariaSelected: String(other === view), tabIndex: other === view ? 0 : -1 });
  }
  tabOf(view).scrollIntoView({ block: "nearest", inline: "center" });
  element("status").textContent = shown.isLoaded ? "" : `Starting ${view.label}…`;
  Object.assign(element("detach"), { href: shown.url, hidden: false });
  document.title = `${view.label} · ${name}`;
  history.replaceState(null, "", `#${view.id}`);
  shown.enter();
}

for (const [index, view] of views.entries()) {
  const tab = make("button", { id: `tab-${view.id}`, type: "button", role: "tab" }, view.label);
  tab.setAttribute("aria-controls", `view-${view.id}`);
  tab.addEventListener("click", () => show(view));
  // Arrows only move the focus, since showing a view starts its program.
  tab.addEventListener("keydown", ({ key }) => {
    const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[key];
    if (next !== undefined) tabOf(views[(next + views.length) % views.length]).focus();
  });
  element("tabs").append(tab);
}
Object.assign(element("name"), { textContent: name, title: name });
element("detach").before(leaveKeyHint());
element("detach").after(...portsMenu());
onLeaveKey(window, () => panels.get(current)?.enter());

const showNamed = () => show(views.find((view) => location.hash === `#${view.id}`) ?? views[0]);
addEventListener("hashchange", showNamed);
showNamed();
