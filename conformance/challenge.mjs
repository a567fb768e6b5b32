// Has Chromium, from PATH, meet both steps of the challenge: once with JavaScript, and once without.
//
//     node conformance/challenge.mjs BINARY

import { once } from "node:events";
import { createServer, get } from "node:http";
import { resolve } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

import { withChromium } from "./chromium.mjs";
import { reportProblems, withHarness } from "./harness.mjs";

const CROWD = 12;
const PAGE_MS = 100;
const TEXT = "The page itself";
/** The redirect with the cookie, the proof of work, and the page. */
const STATUSES = "302 503 200";
/** The requests that have reached the origin, by path. */
const seen = new Map();

async function answer(request, response) {
  seen.set(request.url, request.headers);
  await pause(PAGE_MS);
  response.writeHead(200, { "Content-Type": "text/html", "Cache-Control": "private" }).end(`<link rel="icon" href="data:,">${TEXT}`);
}

/** Resolves to the response's headers. Without `Accept`, a request is never challenged. */
const ask = (url, headers) => new Promise((done, failed) => get(url, { headers }, (response) => done(response.resume().headers)).on("error", failed));

/** Keeps the pool overloaded, with new passes so that none runs out of budget. Resolves once the work is asked for. */
async function overload(site, signal) {
  let [number, cookie] = [0, ""];
  const next = () => new URL(`/crawl/${number++}`, site);
  const crowd = async () => {
    while (!signal.aborted) await ask(next(), { cookie });
  };
  const renew = async () => {
    const headers = await ask(next(), { accept: "text/html", "x-forwarded-for": `10.0.${(number >> 8) & 255}.${number & 255}` });
    if (headers.location) cookie = headers["set-cookie"][0].split(";")[0];
  };
  const keepRenewing = async () => {
    while (!signal.aborted) await renew().then(() => pause(1000));
  };
  const ended = Promise.all([keepRenewing(), ...Array.from({ length: CROWD }, crowd)]);
  while (!(await ask(next(), { accept: "text/html", cookie }))["retry-after"]) signal.throwIfAborted();
  return { ended };
}

/** Opens a page, and resolves to the statuses of the responses on the way to it, and to all that was loaded. */
async function visit(newTab, url, lacksScript) {
  const [tab, statuses, loaded] = [await newTab(), [], new Set()];
  tab.listen((event, { request, redirectResponse, response }) => {
    if (event === "Network.requestWillBeSent" && !request.url.startsWith("data:")) loaded.add(request.url);
    if (redirectResponse || response?.url === url.href) statuses.push((redirectResponse ?? response).status);
  });
  await tab.call("Network.enable");
  await tab.call("Emulation.setScriptExecutionDisabled", { value: lacksScript });
  await tab.call("Page.navigate", { url: url.href });
  await tab.until(`document.body.innerText === "${TEXT}"`);
  return { statuses: statuses.join(" "), loaded };
}

async function check(harness) {
  const origin = createServer(answer).listen(0, "127.0.0.1").unref();
  await once(origin, "listening");
  const settings = `
    listen = "127.0.0.1:0"
    trusted_proxies = "127.0.0.1"
    proxy_protocol = false
    pool.app = { servers = "http://127.0.0.1:${origin.address().port}", max_active = 1 }
    [[site]]
    hosts = "*"
    pool = "app"
    challenge = true
    response_headers.Content-Security-Policy = "script-src 'self'"`;
  const [binary, file] = [resolve(process.argv[2]), harness.write("forecourt.toml", settings)];
  const site = new URL(await harness.start(binary, ["run", "-c", file]));
  const problems = [];
  await withChromium(site.hostname, async (newTab) => {
    const stop = new AbortController();
    const { ended } = await overload(site, AbortSignal.any([stop.signal, AbortSignal.timeout(120_000)]));
    const browsers = [
      ["with-script", false],
      ["without-script", true],
    ];
    for (const [name, lacksScript] of browsers) {
      const url = new URL(`/${name}?a=1`, site);
      const { statuses, loaded } = await visit(newTab, url, lacksScript);
      if (statuses !== STATUSES) problems.push(`${name}: the statuses were ${statuses}, not ${STATUSES}`);
      if (loaded.size !== 1) problems.push(`${name}: it loaded ${[...loaded]}`);
      if (seen.get(`/${name}?a=1`).cookie) problems.push(`${name}: the origin got a cookie`);
      console.log(`Chromium, ${name}: ${statuses}`);
    }
    stop.abort();
    await ended;
  });
  const { work_passed } = JSON.parse(await harness.spawn(binary, ["status", "--json", "-c", file]).ended).pools[0].demand.challenges;
  if (work_passed !== 1) problems.push(`${work_passed} proofs of work were accepted, not 1`);
  origin.closeAllConnections();
  return problems;
}

reportProblems(await withHarness(check));
