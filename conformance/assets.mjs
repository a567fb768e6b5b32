// Compares what Chromium makes of a site's pages as they are, and with every `assets` option on.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { ALIAS } from "./chromium.mjs";

/** How each element looks once its transitions are over, and which images and fonts have arrived. */
const LOOKS = `document.fonts.ready.then(() => document.getAnimations().forEach((each) => each.cancel())).then(() => ({
  elements: [...document.querySelectorAll("body, body :not(script, style, link)")].map((element) => {
    const style = getComputedStyle(element);
    const properties = ["display", "color", "background-color", "font", "margin", "padding", "border", "width", "height"];
    return [element.tagName, element.naturalWidth, ...properties.map((name) => style.getPropertyValue(name))].join(" | ");
  }),
  fonts: [...document.fonts].filter((font) => font.status === "loaded").map((font) => font.family).sort(),
}))`;

async function visit(newTab, url, hasRun) {
  const tab = await newTab();
  const traffic = await tab.watch();
  await tab.open(url);
  await tab.until(hasRun);
  await traffic.settled();
  const blocking = await tab.evaluate("document.querySelectorAll('head script[src]:not([async], [defer], [type=module])').length");
  return { ...traffic, blocking, looks: await tab.evaluate(LOOKS) };
}

/**
 * `hasRun` is true in a page once its scripts have done their work. `check` is called for each setting of `scripts`, with
 * the visits before and after. The file in `folder` ends as it began.
 */
export async function compare({ newTab, program, folder, pages, hasRun, check }) {
  const file = join(folder, "forecourt.toml");
  const original = readFileSync(file, "utf8");
  const reload = (text) => {
    writeFileSync(file, text);
    execFileSync(program, ["reload"], { cwd: folder, stdio: ["ignore", "ignore", "inherit"] });
  };
  const visitAll = async () => {
    const visits = [];
    for (const page of pages) visits.push(await visit(newTab, page, hasRun));
    return visits;
  };
  const cdn = `http://${ALIAS}:${pages[0].port}`;
  const before = await visitAll();
  try {
    for (const scripts of ["move", "defer"]) {
      const setting = `assets = { cdn = "${cdn}", scripts = "${scripts}", minify = true, early_hints = true }`;
      reload(original.replace("[[site]]\n", `[[site]]\n${setting}\n`));
      const after = await visitAll();
      after.forEach((now, index) => {
        const usual = (text) => text.replaceAll(cdn, pages[0].origin).replaceAll(/[?&]fc-min/g, "");
        assert.deepEqual(now.problems.filter((problem) => !before[index].problems.includes(usual(problem))), []);
        assert.deepEqual(now.looks, before[index].looks);
        for (const type of ["Script", "Stylesheet"]) {
          const loaded = now.responses.filter((response) => response.type === type && response.url.startsWith(cdn));
          assert.ok(loaded.some(({ headers }) => /immutable/.test(headers["Cache-Control"])), `no lasting ${type} came from the CDN`);
        }
      });
      await check(scripts, before, after);
    }
  } finally {
    reload(original);
  }
}

/** The bytes of a visit's first response whose URL has this text. */
export function sizeOf(visit, text) {
  return visit.responses.find((response) => response.url.includes(text)).size;
}
