// Signs the operator in. This script is part of the only page that needs no token, so it imports nothing until it has one.

const page = /** @type {HTMLElement} */ (document.querySelector("#signin"));
const field = /** @type {HTMLInputElement} */ (document.querySelector("#token"));
const refusal = /** @type {HTMLElement} */ (document.querySelector("#refusal"));

/** A browser that allows no storage stays signed in until the page is left. */
const storage = (() => {
  try {
    return localStorage;
  } catch {
    return undefined;
  }
})();

/** Returns the token of a sign-in link, and removes it from the address bar. */
function tokenInLink() {
  const token = /^#token=(.*)$/.exec(location.hash)?.[1];
  if (token !== undefined) history.replaceState(null, "", location.pathname);
  return token;
}

/**
 * Starts the dashboard if the server accepts the token. Only then is it stored, because any page can link here with one.
 * @param {string} token
 * @returns {Promise<boolean>}
 */
async function signIn(token) {
  if (!/^\w+$/.test(token)) return false;
  const response = await fetch("session", { headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(20_000) });
  if (response.status === 401) return false;
  const { files, error } = await response.json();
  if (!response.ok) throw new Error(error);
  const sheet = Object.assign(document.createElement("link"), { rel: "stylesheet", href: `${files}style.css` });
  const styled = new Promise((loaded, failed) => Object.assign(sheet, { onload: loaded, onerror: failed }));
  document.head.append(sheet);
  const [{ start }] = await Promise.all([import(`./${files}app.js`), styled]);
  storage?.setItem("token", token);
  page.remove();
  start({ token, storage });
  return true;
}

/**
 * @param {(string | null | undefined)[]} tokens
 * @param {string} ifRefused
 */
async function tryEach(tokens, ifRefused) {
  const given = tokens.filter((token) => typeof token === "string");
  try {
    for (const token of given) if (await signIn(token)) return;
    refusal.textContent = given.length ? ifRefused : "";
  } catch (error) {
    refusal.textContent = `Forecourt does not answer as it should${error instanceof Error ? `: ${error.message}` : "."}`;
  }
  page.hidden = false;
  field.focus();
}

function signInAtLoad() {
  const token = tokenInLink();
  const why = token === undefined ? "You were signed out, because the token has been replaced." : "That link is not valid any more.";
  return tryEach([token, storage?.getItem("token")], why);
}

document.documentElement.dataset.theme = storage?.getItem("theme") ?? "auto";
page.addEventListener("submit", (event) => {
  event.preventDefault();
  tryEach([field.value.trim().split("#token=").pop()], "That is not this server’s token.");
});
// Opening a sign-in link in a tab that already shows this page changes only the fragment, and loads nothing.
window.addEventListener("hashchange", () => {
  if (!location.hash.startsWith("#token=")) return;
  if (page.isConnected) signInAtLoad();
  else location.reload();
});
signInAtLoad();

export {};
