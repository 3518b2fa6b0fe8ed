// The bar above a page: the sandbox's name, the other views and the open ports. A page in a frame gets none.
//
// The page names itself in `<body data-view>`. When the keyboard comes to it from the bar or from the home page's
// tabs, its window gets an `enterview` event, on which it focuses its main control.

import { leaveKeyHint, make, onLeaveKey, portsMenu } from "./parts.js";
import { address, readOverview, readViews, retry } from "./sandbox.js";

/** @param {Error} error */
function stopIfRefused(error) {
  if (error.cause === 401 || error.cause === 403) throw error;
}

async function addBar() {
  const name = make("a", { className: "bar-name brand", tabIndex: 0 }, "Sandyard");
  const links = make("nav", { ariaLabel: "Views of the sandbox" });
  const bar = make("header", { className: "bar" }, name, links, leaveKeyHint());
  document.body.prepend(bar);
  onLeaveKey(window, () => (bar.contains(document.activeElement) ? dispatchEvent(new Event("enterview")) : name.focus()));

  const overview = await retry(readOverview, stopIfRefused);
  name.textContent = name.title = overview.name;
  document.title = `${document.title} · ${overview.name}`;
  if (overview.ports === null) return;
  name.href = address("index.html");
  bar.append(...portsMenu());
  for (const { id, label, path } of await retry(readViews, stopIfRefused)) {
    const ariaCurrent = id === document.body.dataset.view ? "page" : null;
    links.append(make("a", { href: address(path), ariaCurrent }, label));
  }
  links.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
}

// Without a credential the bar stays bare, and the page itself says what is wrong.
if (window === parent) addBar().catch(() => {});
