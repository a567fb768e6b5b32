// Has Chromium open uncached pages as a first-time visitor. Its cookies and its cache are cleared before each.
//
//     node bench/first_visits.mjs URL VISITS_PER_SECOND SECONDS PATIENCE TEXT
//
// It prints a line when it is ready, and begins when it reads one. A visit that is due waits for the one before. It then
// prints, for each, the seconds until the page showed TEXT, or null if that took longer than PATIENCE.

import { once } from "node:events";
import { setTimeout as pause } from "node:timers/promises";

import { withChromium } from "../conformance/chromium.mjs";

const site = new URL(process.argv[2]);
const [rate, seconds, patience] = process.argv.slice(3, 6).map(Number);
const text = JSON.stringify(process.argv[6]);

async function visit(tab, path, patience) {
  await tab.call("Network.clearBrowserCookies");
  await tab.call("Network.clearBrowserCache");
  const isShown = `location.pathname === "${path}" && document.body?.innerText.includes(${text})`;
  const start = performance.now();
  let isOver = false;
  const show = async () => {
    await tab.call("Page.navigate", { url: new URL(path, site).href });
    // An error means that the page is changing.
    while (!isOver && !(await tab.evaluate(isShown).catch(() => false))) await pause(20);
    return (performance.now() - start) / 1000;
  };
  const time = await Promise.race([show().catch(() => null), pause(1000 * patience, null, { ref: false })]);
  isOver = true;
  return time;
}

await withChromium(site.hostname, async (newTab) => {
  const [tab, times] = [await newTab(), []];
  // A person's browser is running already, so its start is not timed.
  if ((await visit(tab, "/chromium/start", 60)) === null) throw new Error(`${site} shows no page`);
  await pause(2000);
  console.log("ready");
  await once(process.stdin, "data");
  process.stdin.destroy();
  const start = performance.now();
  while (performance.now() < start + 1000 * seconds) {
    times.push(await visit(tab, `/chromium/${times.length}`, patience));
    await pause(Math.max(0, start + (1000 * times.length) / rate - performance.now()));
  }
  console.log(JSON.stringify(times));
});
