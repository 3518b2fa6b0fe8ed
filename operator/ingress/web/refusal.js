// The script of a refusal's page: it trades a key for a cookie, and reloads the page once the cause is gone.

const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 8000;

const keyField = document.querySelector("input");
const refusedWith = Number(document.getElementById("retry")?.dataset.status);

/**
 * The key travels in a header, so that it stays out of the browser's history.
 * @param {string} key
 * @returns {Promise<string>} What went wrong, if anything.
 */
async function signIn(key) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(key.trim()));
  const request = { method: "POST", headers: { Authorization: `Bearer ${bytes}` } };
  const answer = await fetch("/.sandyard/sign-in", request).catch(() => null);
  if (answer?.status === 401) return "That is not this sandbox's key.";
  if (!answer?.ok) return "The key could not be checked. Try again.";
  const address = new URL(location.href);
  for (const name of ["ticket", "api_key"]) if (address.searchParams.has(name)) address.searchParams.delete(name);
  history.replaceState(null, "", address);
  location.reload();
  return "";
}

async function reloadWhenAnswered() {
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(pause * 1.5, LONGEST_PAUSE_MS)) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const answer = await fetch(location.href, { method: "HEAD", redirect: "manual", cache: "no-store" }).catch(() => null);
    if (answer && answer.status !== refusedWith && !keyField?.value) return location.reload();
  }
}

keyField?.form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const problem = /** @type {HTMLElement} */ (document.querySelector("[role=alert]"));
  problem.textContent = "";
  problem.textContent = await signIn(keyField.value);
  keyField.select();
});
if (refusedWith) reloadWhenAnswered();

export {};
