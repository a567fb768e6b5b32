// Signing in. This is part of the one page that needs no token, so it imports nothing until it has one.

const door = /** @type {HTMLElement} */ (document.querySelector("#door"));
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

/** Takes the token out of the address bar. */
function tokenInLink() {
  const token = /^#token=(.*)$/.exec(location.hash)?.[1];
  if (token !== undefined) history.replaceState(null, "", location.pathname);
  return token;
}

/**
 * A token is kept only once it has been accepted, since any page can link here with one.
 * @param {string} token
 * @returns {Promise<boolean>}
 */
async function enter(token) {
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
  door.remove();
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
    for (const token of given) if (await enter(token)) return;
    refusal.textContent = given.length ? ifRefused : "";
  } catch (error) {
    refusal.textContent = `Forecourt does not answer as it should${error instanceof Error ? `: ${error.message}` : "."}`;
  }
  door.hidden = false;
  field.focus();
}

function arrive() {
  const token = tokenInLink();
  const why = token === undefined ? "You were signed out, because the token has been replaced." : "That link is not valid any more.";
  return tryEach([token, storage?.getItem("token")], why);
}

document.documentElement.dataset.theme = storage?.getItem("theme") ?? "auto";
door.addEventListener("submit", (event) => {
  event.preventDefault();
  tryEach([field.value.trim().split("#token=").pop()], "That is not this server’s token.");
});
// Opening a link in a tab that is here already loads nothing.
window.addEventListener("hashchange", () => {
  if (!location.hash.startsWith("#token=")) return;
  if (door.isConnected) arrive();
  else location.reload();
});
arrive();

export {};
