// Calls to the API.

const PATIENCE_MS = 20_000;
let token = "";

/** The server has answered, with an error. */
export class Refusal extends Error {
  /** @param {string} message */
  constructor(message) {
    super(message.charAt(0).toUpperCase() + message.slice(1));
  }
}

/** @param {string} own */
export function useToken(own) {
  token = own;
}

/**
 * @param {string} path
 * @param {Record<string, string | number> | URLSearchParams} [query] Empty values are left out.
 */
export function get(path, query = {}) {
  const pairs = query instanceof URLSearchParams ? [...query] : Object.entries(query);
  const text = pairs.filter(([, value]) => value !== "").map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
  return call(text.length ? `${path}?${text.join("&")}` : path, { signal: AbortSignal.timeout(PATIENCE_MS) });
}

/**
 * It waits as long as the server does, since a restart may take minutes.
 * @param {string} path
 * @param {object} body
 */
export function post(path, body) {
  return call(path, { method: "POST", body: JSON.stringify(body) });
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<any>}
 */
async function call(path, options) {
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${token}` } });
  // The page that signs in finds out why, and says so.
  if (response.status === 401) location.reload();
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.error);
  return answer;
}

/** @param {unknown} error */
export function explainError(error) {
  return error instanceof Refusal ? error.message : "Forecourt did not answer.";
}
