import { get } from "../api.js";
import { h } from "../dom.js";
import { bytes, milliseconds, time } from "../format.js";
import { KINDS, badge, empty, filter, filterBar, link, prose, siteFilter } from "../parts.js";

/** @import { Context, Site, Status, View, LoggedRequest } from "../types.js" */

const MAX_ROWS = 200;
const FILTERS = ["path", "site", "kind", "status", "reason", "client", "slower"];

/** @type {View} */
export const requests = {
  id: "requests",
  title: "Requests",
  about: "As they are answered, the newest first. Hits are recorded only while somebody watches.",
  icon: "M8 6h13M8 12h13M8 18h13M3.5 6h.1M3.5 12h.1M3.5 18h.1",
  open(context) {
    /** @type {{ rows: (LoggedRequest & { id: number })[], sites?: Site[], meanings?: Record<string, string> }} */
    const known = { rows: [] };
    let tail = { question: "", next: 0, hasGaps: false };
    let [isPaused, lastId] = [false, 0];
    const wanted = () => Object.fromEntries(FILTERS.map((name) => [name, context.params.get(name)?.trim() ?? ""]));
    const pause = (/** @type {boolean} */ value) => {
      isPaused = value;
      context.reload();
    };
    return {
      async load() {
        known.sites ??= await get("sites");
        known.meanings ??= await get("reasons");
        const [filters, question] = [wanted(), JSON.stringify(wanted())];
        const isNew = question !== tail.question;
        if (isPaused && !isNew) return;
        /** @type {{ next: number, skipped: number, requests: LoggedRequest[] }} */
        let answer = await get("requests", { ...filters, after: isNew ? "" : tail.next });
        const isBehind = !isNew && answer.requests.length >= MAX_ROWS;
        if (isBehind) answer = await get("requests", filters);
        tail = { question, next: answer.next, hasGaps: isBehind || (!isNew && (tail.hasGaps || answer.skipped > 0)) };
        const fresh = answer.requests.map((visit) => ({ ...visit, id: ++lastId })).reverse();
        known.rows = [...fresh, ...(isNew || isBehind ? [] : known.rows)].slice(0, MAX_ROWS);
      },
      tools: () => h(isPaused ? "button.primary" : "button", { id: "pause", onclick: () => pause(!isPaused) }, isPaused ? "Resume" : "Pause"),
      filters: () => filters(context, known.sites ?? [], Object.keys(known.meanings ?? {})),
      draw(status) {
        if (!known.rows.length) {
          const isFiltered = Object.values(wanted()).some(Boolean);
          return h("section.card", {}, isFiltered ? empty("No request matches yet", "Those that do will appear here.") : empty("Waiting for requests", "They appear here as they are answered."));
        }
        const heads = ["Time", "Status", "Request", "Cache", "Wait", "Size"].map((label) => h("span", {}, label));
        // A row that is being read must not scroll away.
        const rows = known.rows.map((visit) => row(visit, status, known.meanings ?? {}, () => pause(true)));
        const gaps = tail.hasGaps && h("p.footnote", {}, "Some requests are missing here: they came faster than they could be listed.");
        return h("section.card.tail", {}, h("div.heads", { "aria-hidden": true }, heads), rows, gaps);
      },
    };
  },
};

/**
 * @param {Context} context
 * @param {Site[]} sites
 * @param {string[]} reasons
 */
function filters(context, sites, reasons) {
  /** @type {(options: string[][]) => [string, string][]} */
  const anyOr = (options) => [["", "Any"], ...options].map(([value, label]) => [value, label ?? value]);
  return filterBar(
    filter(context, { name: "path", label: "Path contains", hint: "/news" }),
    siteFilter(context, sites),
    filter(context, { name: "kind", label: "Cache", options: anyOr(KINDS.map(({ id, label }) => [id, label])) }),
    filter(context, { name: "reason", label: "Reason", options: anyOr(reasons.map((reason) => [reason])) }),
    filter(context, { name: "status", label: "Status", options: anyOr(["2xx", "3xx", "4xx", "404", "429", "5xx", "503"].map((status) => [status])) }),
    filter(context, { name: "slower", label: "Slower than", options: anyOr([100, 500, 1000, 5000].map((limit) => [String(limit), milliseconds(limit)])) }),
    filter(context, { name: "client", label: "Client", hint: "192.0.2.7" }),
  );
}

/**
 * @param {LoggedRequest & { id: number }} visit
 * @param {Status} status
 * @param {Record<string, string>} meanings
 * @param {() => void} onclick
 */
function row(visit, status, meanings, onclick) {
  const summary = h(
    "summary",
    { onclick },
    h("span.when", {}, time(visit.time)),
    h(`span.status.${visit.status >= 500 ? "bad" : visit.status >= 400 ? "warn" : "plain"}`, {}, visit.status),
    h("span.url", {}, h("span.note", {}, visit.method ? `${visit.method} ${visit.host}` : "Not a readable request"), visit.target),
    h("span.outcome", {}, badge(visit.kind, visit.kind), h("span.note", {}, visit.reason)),
    h("span.wait", {}, visit.milliseconds !== null && milliseconds(visit.milliseconds)),
    h("span.size", {}, bytes(visit.bytes)),
  );
  const url = visit.host && urlOf(visit, status);
  const facts = Object.entries({
    URL: url && h("code", {}, url),
    Why: visit.reason && h("p", {}, prose(meanings[visit.reason] ?? visit.reason)),
    Client: [link("requests", { client: visit.client }, visit.client), `, over ${visit.protocol}`],
    Pool: visit.pool,
    Browser: visit.user_agent,
    Referer: visit.referer,
  });
  const list = facts.flatMap(([label, value]) => (value ? [h("dt", {}, label), h("dd", {}, value)] : []));
  return h("details", { "data-key": visit.id }, summary, h("div.more", {}, h("dl.facts", {}, list), url && link("explain", { url }, "Explain this URL")));
}

/**
 * @param {LoggedRequest} visit
 * @param {Status} status
 */
function urlOf({ host, target }, { listen, listen_tls }) {
  const port = /:\d+$/.exec(host)?.[0];
  const isPlain = !listen_tls.length || (port !== undefined && listen.some((address) => address.endsWith(port)));
  return `${isPlain ? "http" : "https"}://${host}${target}`;
}
