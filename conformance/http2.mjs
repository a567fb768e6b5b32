// Runs h2spec, from PATH, against Forecourt. It passes if the tests that fail are exactly those that
// docs/conformance.md gives a reason for.
//
//     node conformance/http2.mjs BINARY

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

import { reportProblems, documented, withHarness } from "./harness.mjs";

const LEAST = 143;

/** The origin waits for the whole request, since an early answer would race the errors that the tests look for. */
function answer(request, response) {
  request.resume().on("end", () => response.end("A body long enough for the tests of flow control.\n"));
}

async function runSuite(harness) {
  const { hostname, port } = await harness.startHttps(process.argv[2], answer);
  const report = join(harness.folder, "report.xml");
  const output = await harness.spawn("h2spec", ["-t", "-k", "-h", hostname, "-p", port, "-j", report]).ended;
  if (!existsSync(report)) throw new Error(`h2spec wrote no report:\n${output}`);
  return readFileSync(report, "utf8");
}

/** Reads the results. Each test has the name that h2spec's command line takes, such as `http2/6.5/2`. */
function readTests(report) {
  return report.split("<testsuite ").flatMap((section) =>
    [...section.matchAll(/<testcase package="(.+?)" classname="(.*?)".*?>(.*?)<\/testcase>/gs)].map(
      ([, group, title, complaint], index) => ({ id: `${group}/${index + 1}`, title, complaint: complaint.trim() }),
    ),
  );
}

function findProblems(tests) {
  const { text, knownFailures } = documented("HTTP/2");
  const failed = tests.filter((test) => test.complaint);
  const passed = tests.length - failed.length;
  console.log(`h2spec: ${passed} of ${tests.length}`);
  const problems = [];
  if (passed < LEAST) problems.push(`fewer than ${LEAST} tests pass`);
  if (!text.includes(`${passed} of ${tests.length}`)) problems.push("docs/conformance.md has another figure");
  for (const { id, title, complaint } of failed) {
    if (!knownFailures.delete(id)) problems.push(`${id} fails: ${title}\n${complaint}`);
  }
  return [...problems, ...[...knownFailures].map((id) => `${id} is listed as failing, but does not`)];
}

reportProblems(findProblems(readTests(await withHarness(runSuite))));
