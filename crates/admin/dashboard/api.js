// Calls the control API with the operator's token.

const TIMEOUT_MS = 20_000;
let token = "";

/** An error response of the API, as opposed to a failure to reach the server. */
export class ApiError extends Error {
  /** @param {string} message */
  constructor(message) {
    super(message.charAt(0).toUpperCase() + message.slice(1));
  }
}

/**
 * Sets the token that later calls send.
 * @param {string} own
 */
export function useToken(own) {
  token = own;
}

/**
 * Sends a GET request, and resolves to the parsed response.
 * @param {string} path
 * @param {Record<string, string | number> | URLSearchParams} [query] Empty values are left out.
 */
export function get(path, query = {}) {
  const pairs = query instanceof URLSearchParams ? [...query] : Object.entries(query);
  const text = pairs.filter(([, value]) => value !== "").map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
  return call(text.length ? `${path}?${text.join("&")}` : path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
}

/**
 * Sends a POST request. It has no timeout, because a restart may take minutes.
 * @param {string} path
 * @param {object} body
 * @param {Record<string, string>} [headers]
 */
export function post(path, body, headers) {
  return call(path, { method: "POST", headers, body: JSON.stringify(body) });
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<any>}
 */
async function call(path, options) {
  const response = await fetch(path, { ...options, headers: { ...options.headers, Authorization: `Bearer ${token}` } });
  // After a reload, the sign-in page finds out why the token was refused and says so.
  if (response.status === 401) location.reload();
  const answer = await response.json();
  if (!response.ok) throw new ApiError(answer.error);
  return answer;
}

/**
 * The sentence to show for a failed call.
 * @param {unknown} error
 */
export function explainError(error) {
  return error instanceof ApiError ? error.message : "Forecourt did not answer.";
}
