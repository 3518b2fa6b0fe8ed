// Shows one OpenAPI document at a time. "Try it out" uses the ticket in this page's address, if it has one.

/** @type {(options: object) => any} */
const SwaggerUI = Reflect.get(globalThis, "SwaggerUIBundle");
const ticket = new URLSearchParams(location.search).get("ticket");
const buttons = [.../** @type {HTMLElement} */ (document.getElementById("versions")).querySelectorAll("button")];
const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const reference = /** @type {HTMLElement} */ (document.getElementById("reference"));
const darkScheme = matchMedia("(prefers-color-scheme: dark)");

/** @param {{url: string, headers: Record<string, string>}} request */
function withTicket(request) {
  if (ticket && !request.headers.Authorization) request.headers.Authorization = `Bearer ${ticket}`;
  return request;
}

/**
 * Keeps the operations that hold every word. Swagger UI's own filter looks only at the names of the groups.
 * @param {any} groups An Immutable.js map, by tag.
 * @param {string} phrase
 */
function opsFilter(groups, phrase) {
  const words = phrase.toLowerCase().split(/\s+/);
  /** @param {any} entry */
  const matches = (entry) => {
    const about = ["summary", "description", "tags"].map((field) => entry.getIn(["operation", field], ""));
    const text = [entry.get("method"), entry.get("path"), ...about].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  return groups
    .map((/** @type {any} */ group) => group.update("operations", (/** @type {any} */ all) => all.filter(matches)))
    .filter((/** @type {any} */ group) => group.get("operations").size > 0);
}

/**
 * @param {string} version
 * @returns {string} The address of its document.
 */
function choose(version) {
  for (const button of buttons) button.ariaPressed = String(button.value === version);
  return new URL(`../${version}/openapi.json`, location.href).href;
}

const followScheme = () => document.documentElement.classList.toggle("dark-mode", darkScheme.matches);
darkScheme.addEventListener("change", followScheme);
followScheme();

// One instance shows both versions, and so keeps the key that was entered.
const ui = SwaggerUI({
  url: choose(location.hash === "#v2" ? "v2" : "v1"),
  dom_id: "#reference",
  docExpansion: "list",
  defaultModelsExpandDepth: -1,
  filter: true,
  validatorUrl: null,
  requestInterceptor: withTicket,
  plugins: [() => ({ fn: { opsFilter } })],
});

for (const button of buttons) {
  button.addEventListener("click", () => {
    const url = choose(button.value);
    location.replace(`#${button.value}`);
    ui.specActions.updateUrl(url);
    ui.specActions.download(url);
  });
}
search.addEventListener("input", () => ui.layoutActions.updateFilter(search.value.trim()));
addEventListener("enterview", () => {
  // On a phone, the search field would bring up the keyboard.
  if (!reference.contains(document.activeElement)) (matchMedia("(pointer: coarse)").matches ? reference : search).focus();
});
