// Runs the public suite `http-cache-tests` through Forecourt in its default configuration. It passes if the tests
// that fail are exactly those that docs/conformance.md gives a reason for.
//
//     node conformance/caching.mjs BINARY [TEST]     with TEST, it traces that one test instead

import { execFile } from "node:child_process";
import { join, resolve } from "node:path";
import { promisify } from "node:util";

import groups from "http-cache-tests/tests/index.mjs";
import surrogateControl from "http-cache-tests/tests/surrogate-control.mjs";

import { TIMEOUT_MS, reportProblems, documented, here, withHarness } from "./harness.mjs";

const LEAST = { required: 147, optimal: 80 };

const suite = here("../node_modules/http-cache-tests");
const tests = [...groups, surrogateControl].flatMap((group) => group.tests).filter((test) => !test.browser_only);
const [binary, traced = ""] = process.argv.slice(2);

async function runSuite(harness) {
  const settings = { npm_config_protocol: "http", npm_config_port: "0", npm_config_pidfile: join(harness.folder, "pid") };
  const server = ["-r", here("loopback.cjs"), "server/server.mjs"];
  const origin = await harness.start(process.execPath, server, { cwd: suite, env: settings });
  const proxy = await harness.start(resolve(binary), ["run", "--origin", origin, "--listen", "127.0.0.1:0"]);
  const env = { ...process.env, npm_config_base: proxy, npm_config_id: traced, npm_package_config_id: "" };
  return (await promisify(execFile)(process.execPath, ["cli.mjs"], { cwd: suite, env, timeout: TIMEOUT_MS })).stdout;
}

function findProblems(results) {
  const { text, knownFailures } = documented("Caching");
  const passes = (id) => results[id] === true && (tests.find((test) => test.id === id).depends_on ?? []).every(passes);
  const problems = [];
  for (const [kind, least] of Object.entries(LEAST)) {
    const ids = tests.filter((test) => (test.kind ?? "required") === kind).map((test) => test.id);
    const passed = ids.filter(passes).length;
    console.log(`http-cache-tests, ${kind}: ${passed} of ${ids.length}`);
    if (passed < least) problems.push(`fewer than ${least} ${kind} tests pass`);
    if (!text.includes(`${passed} of ${ids.length}`)) problems.push(`docs/conformance.md has another ${kind} figure`);
    for (const id of ids.filter((id) => passes(id) === knownFailures.has(id))) {
      problems.push(passes(id) ? `${id} passes, but is listed as failing` : `${id} fails: ${JSON.stringify(results[id])}`);
    }
  }
  return problems;
}

const output = await withHarness(runSuite);
if (traced) {
  console.log(output);
} else {
  reportProblems(findProblems(JSON.parse(output)));
}
