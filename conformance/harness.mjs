// Shared by the conformance checks: starts and cleans up servers, and reads the known failures from the docs.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

export const TIMEOUT_MS = 300_000;

export const here = (path) => fileURLToPath(new URL(path, import.meta.url));

/** A scratch folder, and the programs and servers of one check. */
class Harness {
  folder = mkdtempSync(join(tmpdir(), "forecourt-conformance-"));
  #children = [];
  #origins = [];

  write(name, content) {
    const path = join(this.folder, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
    return path;
  }

  /** `ended` resolves to all that the program printed, or to why it could not start. */
  spawn(command, args, { cwd = this.folder, env, onOutput } = {}) {
    const child = spawn(command, args, { cwd, env: { ...process.env, TMPDIR: this.folder, ...env }, timeout: TIMEOUT_MS });
    let output = "";
    const read = (text) => {
      output += text;
      onOutput?.(output);
    };
    child.stdout.on("data", read);
    child.stderr.on("data", read);
    child.on("error", (error) => read(error.message));
    const ended = new Promise((done) => child.on("close", () => done(output)));
    const stop = () => (child.kill(), ended);
    this.#children.push(stop);
    return { ended, stop };
  }

  /** Starts a server, and resolves to the URL that it says it listens on. */
  start(command, args, options) {
    return new Promise((listening, failed) => {
      const onOutput = (output) => {
        const url = /listening on (https?:\/\/[\d.]+:\d+)[/\n]/i.exec(output);
        if (url) listening(url[1]);
      };
      const { ended } = this.spawn(command, args, { ...options, onOutput });
      ended.then((output) => failed(new Error(`${command} ended:\n${output}`)));
    });
  }

  /** Starts Forecourt with a local certificate, in front of an origin whose handler is `answer`. */
  async startHttps(binary, answer, site = "") {
    const origin = createServer(answer).listen(0, "127.0.0.1");
    this.#origins.push(origin);
    await once(origin, "listening");
    const settings = `
      listen_tls = "127.0.0.1:0"
      [pool.app]
      servers = "http://127.0.0.1:${origin.address().port}"
      [[site]]
      hosts = "*"
      tls = "local"
      pool = "app"
      ${site}`;
    return new URL(await this.start(resolve(binary), ["run", "-c", this.write("forecourt.toml", settings)]));
  }

  async clear() {
    for (const origin of this.#origins) {
      origin.close();
      origin.closeAllConnections();
    }
    await Promise.all(this.#children.map((stop) => stop()));
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}

export async function withHarness(check) {
  const harness = new Harness();
  try {
    return await check(harness);
  } finally {
    await harness.clear();
  }
}

/** One section of docs/conformance.md, and the tests that the first column of its tables names. */
export function documented(heading) {
  const sections = readFileSync(here("../docs/conformance.md"), "utf8").split(/^## /m);
  const text = sections.find((section) => section.startsWith(`${heading}\n`));
  return { text, knownFailures: new Set([...text.matchAll(/^\| (`.+?`) \|/gm)].flatMap((row) => row[1].match(/[^`, ]+/g))) };
}

export function reportProblems(problems) {
  problems.forEach((problem) => console.error(problem));
  process.exitCode = problems.length ? 1 : 0;
}
