// Has Chromium, from PATH, load a page over HTTP/2 and over HTTP/3: from files, from an origin and from the cache. Then
// the origin holds the page back until an Early Hint has made Chromium ask for its style sheet.
//
//     node conformance/browser.mjs BINARY

import { X509Certificate, createHash } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { mkdtempSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { json } from "node:stream/consumers";
import { connect } from "node:tls";

import { reportProblems, withHarness } from "./harness.mjs";

const WAIT_MS = 60_000;
/** Padding of several frames and many packets. The content follows it, so that a truncated body is noticed. */
const FILLER = Array.from({ length: 3000 }, (_, line) => createHash("sha1").update(`${line}`).digest("hex")).join("\n");
const EFFECTS = { colour: "rgb(1, 2, 3)", script: "ran", imageWidth: 17 };

const PAGE = `<!doctype html>
<link rel="icon" href="data:,"><link rel="stylesheet" href="style.css"><script src="script.js"></script>
<body><img src="image.svg"><!-- ${FILLER} -->
<script>
  onload = () => fetch("/report", { method: "POST", body: JSON.stringify({
    effects: { colour: getComputedStyle(document.body).color, script: window.script, imageWidth: document.images[0].naturalWidth },
    entries: performance.getEntries().filter((entry) => entry instanceof PerformanceResourceTiming),
  }) });
</script></body>`;
const RESOURCES = {
  "page.html": ["text/html", PAGE],
  "style.css": ["text/css", `/* ${FILLER} */ body { color: ${EFFECTS.colour} }`],
  "script.js": ["text/javascript", `/* ${FILLER} */ window.script = "${EFFECTS.script}";`],
  "image.svg": [
    "image/svg+xml",
    `<!-- ${FILLER} --><svg xmlns="http://www.w3.org/2000/svg" width="${EFFECTS.imageWidth}" height="1"/>`,
  ],
};

const reports = new EventEmitter();
let fetches = 0;
let styleAsked = null;

async function answer(request, response) {
  if (request.url === "/report") {
    const report = await json(request);
    response.end();
    return reports.emit("report", report);
  }
  const [type, body] = RESOURCES[basename(request.url)] ?? [];
  if (!body) return response.writeHead(404).end();
  fetches += 1;
  let caching = { "Cache-Control": "public, max-age=3600" };
  if (request.url === "/hinted/page.html") {
    caching = { "Cache-Control": "no-cache", ETag: '"1"' };
    await styleAsked;
  } else if (request.url === "/hinted/style.css") {
    caching = { "Cache-Control": "private, max-age=60" };
    reports.emit("style");
  }
  response.writeHead(200, { "Content-Type": type, ...caching }).end(body);
}

/** The hash by which Chromium is told to trust the server's key. */
async function keyHash(harness, { hostname, port }) {
  const ca = readFileSync(join(harness.folder, "var/certificates/local-ca.pem"));
  const socket = connect({ host: hostname, port, ca });
  await once(socket, "secureConnect");
  const key = new X509Certificate(socket.getPeerCertificate().raw).publicKey.export({ type: "spki", format: "der" });
  socket.destroy();
  return createHash("sha256").update(key).digest("base64");
}

/** Loads a page in a new profile, so with an empty cache. Resolves to what the page reports. */
async function visit(harness, url, flags) {
  const profile = mkdtempSync(join(harness.folder, "profile-"));
  const args = [
    ...["--headless", "--disable-gpu", "--no-first-run", `--user-data-dir=${profile}`],
    ...["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"],
    `--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${url.hostname}`,
    ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
    ...flags,
    url.href,
  ];
  const browser = harness.spawn("chromium", args, { env: { XDG_CONFIG_HOME: profile, XDG_CACHE_HOME: profile } });
  const reported = once(reports, "report", { signal: AbortSignal.timeout(WAIT_MS) }).then(([report]) => report);
  const report = await Promise.race([reported.catch(() => null), browser.ended.then(() => null)]);
  const output = await browser.stop();
  if (!report) throw new Error(`${url} sent no report:\n${output}`);
  return report;
}

function* findProblems({ effects, entries }, protocol) {
  for (const [name, expected] of Object.entries(EFFECTS)) {
    if (effects[name] !== expected) yield `${name} is ${effects[name]}, not ${expected}`;
  }
  for (const [name, [, body]] of Object.entries(RESOURCES)) {
    const { nextHopProtocol, encodedBodySize, decodedBodySize } = entries.find((each) => basename(each.name) === name) ?? {};
    if (nextHopProtocol !== protocol) yield `${name} came over ${nextHopProtocol}`;
    if (decodedBodySize !== body.length) yield `${name} has ${decodedBodySize} B, not ${body.length}`;
    if (encodedBodySize >= decodedBodySize) yield `${name} was not compressed`;
  }
}

async function check(harness) {
  for (const [name, [, body]] of Object.entries(RESOURCES)) harness.write(`public/files/${name}`, body);
  const site = await harness.startHttps(process.argv[2], answer, 'root = "public"\nroute = [{ path = "/hinted/", assets.early_hints = true }]');
  const trust = `--ignore-certificate-errors-spki-list=${await keyHash(harness, site)}`;
  const protocols = { h2: "--disable-quic", h3: `--origin-to-force-quic-on=${site.host}` };
  const problems = [];
  for (const [protocol, flag] of Object.entries(protocols)) {
    const visits = [
      ["files", "/files/page.html", 0],
      ["the origin", `/${protocol}/page.html`, Object.keys(RESOURCES).length],
      ["the cache", `/${protocol}/page.html`, 0],
    ];
    for (const [source, path, expectedFetches] of visits) {
      fetches = 0;
      const found = [...findProblems(await visit(harness, new URL(path, site), [trust, flag]), protocol)];
      if (fetches !== expectedFetches) found.push(`the origin got ${fetches} requests, not ${expectedFetches}`);
      console.log(`Chromium, ${protocol}, from ${source}: ${found.length ? "failed" : "ok"}`);
      problems.push(...found.map((problem) => `${protocol}, from ${source}: ${problem}`));
    }
  }
  const hinted = new URL("/hinted/page.html", site);
  await visit(harness, hinted, [trust]);
  for (const [protocol, flag] of Object.entries(protocols)) {
    styleAsked = once(reports, "style");
    await visit(harness, hinted, [trust, flag]);
    console.log(`Chromium, ${protocol}, with an Early Hint: ok`);
  }
  return problems;
}

reportProblems(await withHarness(check));
