// Uses the dashboard in Chromium as an operator would, in front of the real program with workers of its own.
// Usage: node conformance/dashboard.mjs PATH-TO-FORECOURT

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { resolve } from "node:path";

import { ALIAS, withChromium } from "./chromium.mjs";
import { withHarness } from "./harness.mjs";

/** Without spaces, so that it can be sent as a URL. */
const MARKUP = `<img/src=x/onerror=window.injected=1><script>window.injected=1</script>"'`;
const VIEWS = ["overview", "requests", "purges", "sites", "viewed", "doctor", "explain", "cache", "pools", "nodes", "jobs", "certificates"];

const WORKER = `
  import { createServer } from "node:http";
  createServer((request, response) => {
    const isPrivate = request.url.startsWith("/private");
    response.setHeader("Cache-Control", isPrivate ? "private" : "max-age=600");
    response.setHeader("Surrogate-Key", request.headers["x-tag"] ?? "page");
    response.setHeader("X-Worker", process.env.FORECOURT_WORKER);
    if (!request.url.startsWith("/private/held")) response.end("a page");
  }).listen(process.argv[2], "127.0.0.1");`;

const SETTINGS = `
  listen = "127.0.0.1:0"
  listen_tls = "127.0.0.1:0"
  threads = 1
  timeouts.stop = "1s"
  admin.listen = "127.0.0.1:0"
  [pool.app]
  command = [${JSON.stringify(process.execPath)}, "worker.mjs", "{port}"]
  workers = 2
  [queue.reports]
  [[site]]
  hosts = ["127.0.0.1", "localhost"]
  tls = "local"
  redirect_https = false
  pool = "app"
  count = true
  [[site.route]]
  path = "/reports/"
  job = "reports"`;

const find = (selector) => `document.querySelector(${JSON.stringify(selector)})`;
const shows = (text, selector = "body") => `${find(selector)}.innerText.includes(${JSON.stringify(text)})`;

/** The running program, a tab, and what a person can do with them. */
class Session {
  constructor(harness, binary, site) {
    this.harness = harness;
    this.site = new URL(site);
    this.run = (...args) => harness.spawn(binary, args).ended;
  }

  /** The target is sent as it is. */
  send(path, headers = {}) {
    return request({ host: this.site.hostname, port: this.site.port, path, headers, agent: false }).end();
  }

  async visit(path, headers) {
    const [response] = await once(this.send(path, headers), "response");
    await once(response.resume(), "end");
    return { isHit: response.headers["cache-status"].includes("hit"), worker: response.headers["x-worker"] };
  }

  async go(view) {
    await this.tab.click(`nav a[href="#/${view}"]`);
    await this.tab.until(find(`.content.${view}`));
  }

  async type(selector, text) {
    await this.tab.until(find(selector));
    await this.tab.evaluate(`${find(selector)}.select(); ${find(selector)}.focus()`);
    await this.tab.call("Input.insertText", { text });
  }

  async pressEnter() {
    const key = { key: "Enter", code: "Enter", windowsVirtualKeyCode: 13 };
    await this.tab.call("Input.dispatchKeyEvent", { type: "keyDown", text: "\r", ...key });
    await this.tab.call("Input.dispatchKeyEvent", { type: "keyUp", ...key });
  }
}

const STORIES = {
  async "a stranger is asked to sign in, and the link signs in until they sign out"(session) {
    const { tab, link } = session;
    await tab.open(link.origin);
    await tab.until(shows("Sign in to Forecourt"));
    await session.type("#token", "0".repeat(64));
    await session.pressEnter();
    await tab.until(shows("not this server’s token"));
    await tab.open("about:blank");
    await tab.open(link);
    await tab.until(find(".content.overview"));
    assert.equal(await tab.evaluate("location.href + document.cookie"), `${link.origin}/`);
    await tab.open("about:blank");
    await tab.open(`${link.origin}/#token=wrong`);
    await tab.click("#sign-out");
    await tab.until(shows("Sign in to Forecourt"));
    assert.equal(await tab.evaluate("localStorage.token"), undefined);
    await tab.evaluate(`location.hash = "${link.hash}"`);
    await tab.until(find(".content.overview"));
  },

  async "a figure and a chart move with the traffic"(session) {
    await session.tab.until(`${find("#total")}.textContent === "0"`);
    for (const path of ["/news", "/news", "/other"]) await session.visit(path);
    await session.tab.until(`${find("#total")}.textContent === "3"`);
    await session.tab.until(`${find("path.bars.hit")}.getAttribute("d")`);
    await session.tab.evaluate(`${find(".area")}.focus()`);
    await session.tab.call("Input.dispatchKeyEvent", { type: "keyDown", key: "ArrowLeft" });
    await session.tab.until(`/^At \\d/.test(${find(".chart .note")}.textContent)`);
  },

  async "a page is found in the cache and purged"(session) {
    await session.go("cache");
    await session.tab.until(shows("/other", "tbody"));
    await session.type("[name=text]", "NEWS");
    await session.tab.until(`!${shows("/other", "tbody")}`);
    assert.equal(await session.tab.evaluate("document.activeElement.name"), "text", "the field keeps the focus");
    await session.tab.click("td.actions button");
    await session.tab.until(shows("No stored URL matches"));
    assert.deepEqual([(await session.visit("/news")).isHit, (await session.visit("/other")).isHit], [false, true]);

    await session.tab.click("#purge");
    await session.type("dialog [name=value]", "http://unknown.test/");
    await session.pressEnter();
    await session.tab.until(shows("No site has the host unknown.test", "dialog"));
    await session.type("dialog [name=value]", "/other");
    await session.pressEnter();
    await session.tab.until(`!${find("dialog")}`);
    assert.equal((await session.visit("/other")).isHit, false);
  },

  async "a purge is listed with its cause and its pages, all as text"(session) {
    const { tab, site } = session;
    await session.visit(`/tagged${MARKUP}`, { "X-Tag": MARKUP });
    const headers = { "Surrogate-Key": `${MARKUP} unused`, "Forecourt-Cause": `POST /caf%C3%A9${MARKUP}`, "Forecourt-Fallback": `raw SQL ${MARKUP}` };
    const [response] = await once(request({ host: site.hostname, port: site.port, method: "PURGE", headers, agent: false }).end(), "response");
    assert.equal(response.resume().statusCode, 200);
    await session.go("purges");
    for (const text of [`POST /café${MARKUP}`, `raw SQL ${MARKUP}`, "tag unused", "1 page removed", `/tagged${MARKUP}`]) await tab.until(find("tbody") + "&&" + shows(text, "tbody tr"));
    for (const text of ["the dashboard", "1 page removed", `${site.origin}/other`]) await tab.until(shows(text, "tbody tr:nth-child(2)"));
    assert.equal(await tab.evaluate(`window.injected ?? ${find("#view :is(img, script)")}`), null);
  },

  async "a worker is drained by keyboard, enabled, weighed and restarted"(session) {
    const { tab } = session;
    const answering = async () => {
      const workers = new Set();
      for (let count = 0; count < 8; count++) workers.add((await session.visit("/private")).worker);
      return workers.size;
    };
    await session.go("pools");
    await tab.until(shows("2 of 2 workers ready"));
    await tab.until(find("[aria-label='Drain app-1']") + "&&" + find("[aria-label='Drain app-2']"));
    await tab.evaluate(`${find("[aria-label='Drain app-1']")}.focus()`);
    await session.pressEnter();
    await tab.until(shows("drained", "tbody tr"));
    assert.equal(await answering(), 1);
    await session.pressEnter();
    await tab.until(`!${shows("drained", "tbody tr")}`);
    assert.equal(await answering(), 2);

    await tab.click("[aria-label^='Change the weight of app-2']");
    await session.type("dialog input", "7");
    await session.pressEnter();
    await tab.until(find("[aria-label='Change the weight of app-2, now 7']"));

    const process = async () => JSON.parse(await session.run("status", "--json")).crews[0].workers[1].pid;
    const before = await process();
    await tab.click("[aria-label='Restart app-2']");
    await tab.click("dialog .primary");
    await tab.until(shows("Restarted app-2."));
    assert.notEqual(await process(), before);
  },

  async "visitors’ URLs and headers stay text in every view"(session) {
    const { tab } = session;
    const headers = { "User-Agent": `agent ${MARKUP}`, Referer: "javascript:window.injected=1", "X-Tag": MARKUP, Cookie: "a=hunter2" };
    await session.visit(`/${MARKUP}`, headers);
    const held = session.send(`/private/held${MARKUP}`).on("error", () => {});
    for (const view of ["pools", "viewed", "cache", "requests"]) {
      await session.go(view);
      await tab.until(shows("onerror=window.injected=1>", "#view"));
      assert.equal(await tab.evaluate(`${find("#view :is(img, script, a:not([href^='#/']))")}`), null, view);
    }
    held.destroy();
    await session.type("[name=path]", "/<img/src");
    await tab.until(`!${shows("/news", ".tail")}`);
    await tab.click(".tail summary");
    await tab.until(shows(`agent ${MARKUP}`));
    await tab.click("details[open] a[href^='#/explain']");
    await tab.until(shows("Step by step"));
    assert.equal(await tab.evaluate(`window.injected ?? ${find("#view :is(img, script)")}`), null);
    assert.equal(await tab.evaluate("document.body.textContent.includes('hunter2')"), false);
  },

  async "every view fits a phone, raises no error, and asks nobody else"(session) {
    const { tab, link } = session;
    const { responses, problems } = await tab.watch();
    await tab.call("Log.clear");
    problems.length = 0;
    for (const width of [360, 980, 1400]) {
      await tab.call("Emulation.setDeviceMetricsOverride", { width, height: 800, deviceScaleFactor: 1, mobile: false });
      for (const view of VIEWS) {
        await session.go(view);
        assert.ok(await tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), `${view} at ${width}`);
      }
    }
    assert.deepEqual([...problems, ...responses.filter(({ url }) => !url.startsWith(link.origin) && !url.startsWith("data:"))], []);
  },

  async "a page on another port, or by another name, can do nothing"(session) {
    const { tab, link } = session;
    const seen = [];
    const other = createServer((request, response) => {
      seen.push(request.headers.cookie, request.headers.authorization);
      response.setHeader("Content-Type", "text/html").end(`<iframe src="${link.origin}/"></iframe>`);
    });
    await once(other.listen(0, "127.0.0.1").unref(), "listening");
    await tab.open(`http://127.0.0.1:${other.address().port}/`);
    const attempt = (path, options) => tab.evaluate(`fetch("${link.origin}${path}", ${JSON.stringify(options)}).then(({ type }) => type, () => "blocked")`);
    assert.equal(await attempt("/purge", { method: "POST", mode: "no-cors", credentials: "include", body: '{"targets": ["all"]}' }), "blocked");
    assert.equal(await attempt("/metrics", {}), "blocked");
    assert.equal((await session.visit("/other")).isHit, true);
    const { frameTree } = await tab.call("Page.getFrameTree");
    assert.ok((frameTree.childFrames ?? []).every(({ frame }) => frame.unreachableUrl), "it is not shown in a frame");
    assert.deepEqual(seen.filter(Boolean), []);
    other.close();
    other.closeAllConnections();

    await tab.open(`http://${ALIAS}:${link.port}/health`);
    assert.deepEqual(await tab.evaluate(`Promise.all(["metrics", "status"].map(async (path) => (await fetch(path)).status))`), [421, 401]);

    await tab.open(`${link.origin}/#/explain?url=${session.site}linked`);
    await tab.until(shows("Why was that a miss?"));
    assert.equal(await tab.evaluate(`${find("[aria-busy=true]")}`), null, "a link only fills the field in");
  },

  async "it goes on through an upgrade, signs out for a new token, and says when nothing answers"(session) {
    const { tab } = session;
    await session.go("overview");
    await session.run("upgrade");
    await session.visit("/news");
    await tab.until(`${find("#total")}.textContent === "1"`);
    const link = await session.run("dashboard", "--new-token");
    await tab.until(shows("You were signed out"));
    await session.type("#token", link.trim());
    await session.pressEnter();
    await tab.until(find(".content.overview"));
    await session.run("stop");
    await tab.until(shows("Forecourt does not answer. What you see is from"));
  },
};

await withHarness(async (harness) => {
  const binary = resolve(process.argv[2]);
  harness.write("worker.mjs", WORKER);
  harness.write("forecourt.toml", SETTINGS);
  const session = new Session(harness, binary, await harness.start(binary, ["run"]));
  session.link = new URL(await session.run("dashboard"));
  await withChromium("127.0.0.1", async (newTab) => {
    session.tab = await newTab();
    for (const [name, story] of Object.entries(STORIES)) {
      await story(session);
      console.log(`ok: ${name}`);
    }
  });
});
