// The frame around the views. It draws the menu, follows the address bar, and polls the server's status.

import { ApiError, explainError, get, useToken } from "./api.js";
import { toasts } from "./dialog.js";
import { h, show } from "./dom.js";
import { span, time } from "./format.js";
import { icon, notice, prose } from "./parts.js";
import { Poll } from "./poll.js";
import { MENU } from "./views/menu.js";

/** @import { Context, Findings, Page, Status, View } from "./types.js" */

const VIEWS = MENU.flatMap(({ views }) => views);
const THEMES = ["auto", "light", "dark"];
const FINDINGS_EVERY = 10;
/** The delay before a changed filter is loaded, so that typing a word causes only one request. */
const SETTLE_MS = 150;

const [side, main] = [h("aside"), h("main", { id: "view", tabindex: -1 })];
/** @type {{ status?: Status, findings?: Findings, storage?: Storage, followed?: string }} */
const known = {};
const status = new Poll(async () => void (known.status = await get("status")), 1, redraw);
const findings = new Poll(async () => void (known.findings = await get("findings")), FINDINGS_EVERY, redraw);
/** @type {{ view: View, page: Page, poll: Poll }} */
let current;
let isDrawPending = false;

/**
 * Starts the dashboard. The sign-in page calls this once the server has accepted the token.
 * @param {{ token: string, storage?: Storage }} session
 */
export function start({ token, storage }) {
  useToken(token);
  known.storage = storage;
  const skip = h("button.skip", { onclick: () => main.focus() }, "Skip to the content");
  document.body.append(h("div.frame", {}, skip, side, main), toasts);
  document.addEventListener("click", ({ target }) => {
    known.followed = target instanceof Element ? target.closest("a")?.hash : undefined;
  });
  window.addEventListener("hashchange", () => {
    navigate();
    window.scrollTo(0, 0);
    main.focus({ preventScroll: true });
  });
  window.addEventListener("storage", ({ key, newValue }) => key === "token" && newValue === null && location.reload());
  document.addEventListener("visibilitychange", () => [status, findings, current.poll].forEach((poll) => poll.now()));
  navigate();
  [status, findings].forEach((poll) => poll.now());
}

function navigate() {
  const [, id, query] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const [view, params] = [VIEWS.find((view) => view.id === id) ?? VIEWS[0], new URLSearchParams(query)];
  /** @type {Context} */
  const context = {
    params,
    isOwnLink: known.followed === location.hash,
    redraw,
    reload: () => [status, poll].forEach((own) => own.now()),
    set(changes) {
      Object.entries(changes).forEach(([name, value]) => (value ? params.set(name, value) : params.delete(name)));
      history.replaceState(null, "", `#/${view.id}${params.size ? `?${params}` : ""}`);
      poll.after(SETTLE_MS);
      redraw();
    },
  };
  known.followed = undefined;
  const page = view.open(context);
  const poll = new Poll(async () => page.load?.(), page.every ?? 1, redraw);
  current?.poll.stop();
  current = { view, page, poll };
  main.replaceChildren();
  poll.now();
  draw();
  side.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
}

function redraw() {
  if (!isDrawPending) requestAnimationFrame(draw);
  isDrawPending = true;
}

function draw() {
  isDrawPending = false;
  const { view, page } = current;
  document.title = `${status.error ? "No answer" : view.title} · Forecourt`;
  show(side, brand(), h("nav", { "aria-label": "Views" }, MENU.map(group)), footer());
  const heading = h("div", {}, h("h1", {}, view.title), h("p.note", {}, view.about));
  const alert = h("div.trouble", { role: "alert" }, errorNotice());
  show(main, h("header.title", {}, heading, h("div.tools", {}, page.tools?.())), page.filters?.(), alert, content());
}

function errorNotice() {
  if (status.error) {
    const age = status.loadedAt ? ` What you see is from ${time(status.loadedAt / 1000)}.` : "";
    return notice("bad", `Forecourt does not answer.${age} This page keeps trying.`);
  }
  const { error } = current.poll;
  return error ? notice("bad", prose(explainError(error)), h("button.small", { onclick: () => current.poll.now() }, "Try again")) : null;
}

function content() {
  const { view, page, poll } = current;
  // After an error response, the data loaded earlier belongs to other filters and must not be shown.
  if (poll.error instanceof ApiError) return null;
  if (!known.status || !poll.loadedAt) return status.error || poll.error ? null : h("p.loading", {}, "Loading…");
  return h(`div.content.${view.id}`, { "data-outdated": Boolean(status.error ?? poll.error) }, page.draw(known.status, known.findings));
}

function brand() {
  const arch = h("path", { d: "M9 24v-9a7 7 0 0 1 14 0v9h-4v-9a3 3 0 0 0-6 0v9z" });
  const logo = h("svg.logo", { viewBox: "0 0 32 32", "aria-hidden": true }, h("rect", { width: 32, height: 32, rx: 8 }), arch);
  const state = status.error ? h("span.pulse.bad", {}, "No answer") : h("span.pulse.good", {}, known.status ? "Live" : "Connecting");
  return h("div.brand", {}, logo, h("div", {}, h("b", {}, "Forecourt"), state));
}

/** @param {{ name: string, views: View[] }} group */
function group({ name, views }) {
  const entry = (/** @type {View} */ view) => {
    const alarms = (known.status && view.alarms?.(known.status, known.findings)) || 0;
    const count = alarms > 0 && h("span.alarms", { title: `${alarms} to look at` }, alarms);
    return h("a", { href: `#/${view.id}`, "aria-current": view === current.view ? "page" : null }, icon(view.icon), view.title, count);
  };
  return [h("p", {}, name), ...views.map(entry)];
}

function footer() {
  const { dataset } = document.documentElement;
  const nextTheme = () => {
    dataset.theme = THEMES[(THEMES.indexOf(dataset.theme ?? "auto") + 1) % THEMES.length];
    known.storage?.setItem("theme", dataset.theme);
    redraw();
  };
  const signOut = () => {
    known.storage?.removeItem("token");
    location.reload();
  };
  return h(
    "footer",
    {},
    h("button.quiet", { id: "theme", onclick: nextTheme }, `Theme: ${dataset.theme}`),
    h("button.quiet", { id: "sign-out", onclick: signOut }, "Sign out"),
    known.status && h("p.note", {}, `Version ${known.status.version}, up ${span(known.status.uptime_seconds)}`),
  );
}
