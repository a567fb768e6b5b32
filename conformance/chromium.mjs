// Drives Chromium, from PATH, through its DevTools protocol. It can reach no host but the one that it is given, which
// also goes by a second name.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

const WAIT_MS = 120_000;
export const ALIAS = "cdn.test";

/** A tab with cookies and a cache of its own. */
class Tab {
  constructor(call, listen) {
    this.call = call;
    this.listen = listen;
  }

  /** From now on, collects the responses, and the errors of scripts and requests. */
  async watch() {
    const [responses, problems, open] = [[], [], new Map()];
    const handlers = {
      "Network.requestWillBeSent": ({ requestId, request }) => open.set(requestId, { url: request.url, size: 0 }),
      "Network.responseReceived": ({ requestId, type, response }) => Object.assign(open.get(requestId) ?? {}, { type, headers: response.headers }),
      "Network.dataReceived": ({ requestId, dataLength }) => open.has(requestId) && (open.get(requestId).size += dataLength),
      "Network.loadingFinished": ({ requestId }) => open.has(requestId) && responses.push(open.get(requestId)) && open.delete(requestId),
      "Network.loadingFailed": ({ requestId, errorText }) => problems.push(`${errorText} ${open.get(requestId)?.url}`) && open.delete(requestId),
      "Runtime.exceptionThrown": ({ exceptionDetails }) => problems.push(exceptionDetails.exception?.description?.split("\n")[0] ?? exceptionDetails.text),
      "Runtime.consoleAPICalled": ({ type, args }) => type === "error" && problems.push(String(args[0]?.value)),
      "Log.entryAdded": ({ entry }) => entry.level === "error" && problems.push(`${entry.text} ${entry.url}`),
    };
    this.listen((method, params) => handlers[method]?.(params));
    for (const domain of ["Network", "Runtime", "Log"]) await this.call(`${domain}.enable`);
    const settled = async () => {
      // What has just arrived may ask for more, once it has run.
      do await this.evaluate("new Promise((idle) => requestIdleCallback(() => setTimeout(idle, 100)))");
      while (open.size > 0);
    };
    return { responses, problems, settled };
  }

  /** Resolves once the new page has loaded. */
  async open(url) {
    await this.evaluate("window.isOld = true");
    await this.call("Page.navigate", { url: String(url) });
    await this.until("!window.isOld && document.readyState === 'complete'");
  }

  async evaluate(expression) {
    const { result, exceptionDetails } = await this.call("Runtime.evaluate", { expression, awaitPromise: true, returnByValue: true });
    if (exceptionDetails) throw new Error(`${expression}: ${result.description}`);
    return result.value;
  }

  /** Waits until an expression is true. An error counts as false, since the page may be changing. */
  async until(expression) {
    const end = Date.now() + WAIT_MS;
    while (!(await this.evaluate(`Boolean(${expression})`).catch(() => false))) {
      if (Date.now() > end) throw new Error(`waited in vain for ${expression}:\n${await this.evaluate("document.body.innerText")}`);
      await pause(50);
    }
  }

  async click(selector) {
    const element = `document.querySelector(${JSON.stringify(selector)})`;
    await this.until(element);
    await this.evaluate(`${element}.click()`);
  }
}

/** Calls `use` with a function that opens tabs. */
export async function withChromium(hostname, use) {
  const profile = mkdtempSync(join(tmpdir(), "forecourt-chromium-"));
  const args = [
    ...["--headless", "--disable-gpu", "--no-first-run", `--user-data-dir=${profile}`, "--remote-debugging-pipe"],
    ...["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"],
    `--host-resolver-rules=MAP ${ALIAS} ${hostname}, MAP * ~NOTFOUND, EXCLUDE ${hostname}`,
    ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
  ];
  const env = { ...process.env, XDG_CONFIG_HOME: profile, XDG_CACHE_HOME: profile };
  const browser = spawn("chromium", args, { env, stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"], timeout: 3 * WAIT_MS });
  const ended = once(browser, "close");
  const listeners = new Map();
  const call = caller(browser.stdio[3], browser.stdio[4], (event) => listeners.get(event.sessionId)?.(event.method, event.params));
  const newTab = async () => {
    const { browserContextId } = await call("Target.createBrowserContext");
    const { targetId } = await call("Target.createTarget", { url: "about:blank", browserContextId });
    const { sessionId } = await call("Target.attachToTarget", { targetId, flatten: true });
    return new Tab((method, params) => call(method, params, sessionId), (listener) => listeners.set(sessionId, listener));
  };
  try {
    return await Promise.race([use(newTab), ended.then(() => Promise.reject(new Error("Chromium ended")))]);
  } finally {
    // A signal would leave its helpers writing to the profile.
    await Promise.race([call("Browser.close"), ended]);
    await ended;
    await rm(profile, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** Messages are JSON, each ended by a NUL. */
function caller(output, input, onEvent) {
  const open = new Map();
  let [lastId, unread] = [0, ""];
  // Pipe errors are ignored, because the end of the process is reported instead.
  [output, input].forEach((pipe) => pipe.on("error", () => {}));
  input.setEncoding("utf8").on("data", (text) => {
    const messages = (unread + text).split("\0");
    unread = messages.pop();
    messages.map((message) => JSON.parse(message)).forEach((message) => (open.get(message.id) ?? onEvent)(message));
  });
  return async (method, params, sessionId) => {
    const id = ++lastId;
    output.write(`${JSON.stringify({ id, method, params, sessionId })}\0`);
    const { result, error } = await new Promise((answered) => open.set(id, answered));
    open.delete(id);
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  };
}
