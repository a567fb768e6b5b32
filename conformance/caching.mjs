// Runs the public suite `http-cache-tests` through Forecourt in its default configuration. It passes if the tests
// that fail are exactly those that docs/conformance.md gives a reason for.
//
//     node conformance/caching.mjs BINARY [TEST]     with TEST, it traces that one test instead

import { execFile, spawn } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import groups from "http-cache-tests/tests/index.mjs";
import surrogateControl from "http-cache-tests/tests/surrogate-control.mjs";

const LEAST = { required: 147, optimal: 80 };
const TIMEOUT_MS = 300_000;

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const suite = here("../node_modules/http-cache-tests");
const tests = [...groups, surrogateControl].flatMap((group) => group.tests).filter((test) => !test.browser_only);
const [binary, traced = ""] = process.argv.slice(2);

/** Starts a server, and resolves to the URL that it says it listens on. */
function start(children, command, args, env) {
  const child = spawn(command, args, { cwd: suite, env: { ...process.env, ...env }, timeout: TIMEOUT_MS });
  children.push(child);
  return new Promise((listening, failed) => {
    let output = "";
    const read = (text) => {
      const url = /listening on (http:\/\/[\d.]+:\d+)[/\n]/i.exec((output += text));
      if (url) listening(url[1]);
    };
    child.stdout.on("data", read);
    child.stderr.on("data", read);
    child.on("error", failed).on("exit", () => failed(new Error(`${command} ended:\n${output}`)));
  });
}

async function runSuite() {
  const [children, scratch] = [[], mkdtempSync(join(tmpdir(), "forecourt-conformance-"))];
  try {
    const settings = { npm_config_protocol: "http", npm_config_port: "0", npm_config_pidfile: join(scratch, "pid") };
    const origin = await start(children, process.execPath, ["-r", here("loopback.cjs"), "server/server.mjs"], settings);
    const args = ["run", "--origin", origin, "--listen", "127.0.0.1:0"];
    const proxy = await start(children, resolve(binary), args, { TMPDIR: scratch });
    const env = { ...process.env, npm_config_base: proxy, npm_config_id: traced, npm_package_config_id: "" };
    return (await promisify(execFile)(process.execPath, ["cli.mjs"], { cwd: suite, env, timeout: TIMEOUT_MS })).stdout;
  } finally {
    const running = children.filter((child) => child.pid && child.exitCode === null && child.signalCode === null);
    await Promise.all(running.map((child) => new Promise((ended) => child.on("exit", ended).kill())));
    rmSync(scratch, { recursive: true, force: true });
  }
}

function judge(results) {
  const page = readFileSync(here("../docs/conformance.md"), "utf8");
  const excused = new Set([...page.matchAll(/^\| (`.+?`) \|/gm)].flatMap((row) => row[1].match(/[^`, ]+/g)));
  const passes = (id) => results[id] === true && (tests.find((test) => test.id === id).depends_on ?? []).every(passes);
  const problems = [];
  for (const [kind, least] of Object.entries(LEAST)) {
    const ids = tests.filter((test) => (test.kind ?? "required") === kind).map((test) => test.id);
    const passed = ids.filter(passes).length;
    console.log(`http-cache-tests, ${kind}: ${passed} of ${ids.length}`);
    if (passed < least) problems.push(`fewer than ${least} ${kind} tests pass`);
    if (!page.includes(`${passed} of ${ids.length}`)) problems.push(`docs/conformance.md has another ${kind} figure`);
    for (const id of ids.filter((id) => passes(id) === excused.has(id))) {
      problems.push(passes(id) ? `${id} passes, but is listed as failing` : `${id} fails: ${JSON.stringify(results[id])}`);
    }
  }
  return problems;
}

const output = await runSuite();
if (traced) {
  console.log(output);
} else {
  const problems = judge(JSON.parse(output));
  problems.forEach((problem) => console.error(problem));
  process.exitCode = problems.length ? 1 : 0;
}
