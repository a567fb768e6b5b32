import { get } from "../api.js";
import { Cursor, chart } from "../chart.js";
import { h } from "../dom.js";
import { brief, bytes, counted, milliseconds, percent, span, time, whole } from "../format.js";
import { KINDS, bar, card, figure, link, notice, prose, switcher, total } from "../parts.js";
import { certificates } from "./certificates.js";
import { isFailing, isUsable } from "./pools.js";

/** @import { Chart, Series } from "../chart.js" */
/** @import { Findings, Point, Status, View } from "../types.js" */
/** @typedef {{ label: string, step: number, count: number }} Range */

/** @type {Range[]} */
const RANGES = [
  { label: "2 min", step: 1, count: 120 },
  { label: "20 min", step: 10, count: 120 },
  { label: "5 h", step: 60, count: 300 },
];
/** For the small charts, where a column for each step would be only noise. */
const COARSE_COLUMNS = 30;
const MAX_REASONS = 5;

/** @type {View} */
export const overview = {
  id: "overview",
  title: "Overview",
  about: "What the server is doing now.",
  icon: "M3 12h4l3-7 4 14 3-7h4",
  open(context) {
    const cursor = new Cursor(context.redraw);
    const chosen = () => RANGES.find(({ step }) => String(step) === context.params.get("step")) ?? RANGES[0];
    let [range, points, meanings] = [chosen(), /** @type {Point[]} */ ([]), /** @type {Record<string, string> | undefined} */ (undefined)];
    return {
      async load() {
        const wanted = chosen();
        meanings ??= await get("reasons");
        [points, range] = [(await get("history", { step: wanted.step })).points.slice(-wanted.count), wanted];
      },
      tools: () => switcher(context, { name: "step", label: "Period", chosen: String(chosen().step) }, RANGES.map(({ step, label }) => [String(step), label])),
      draw: (status, findings) => [
        warnings(status, findings),
        figures(status, points, range),
        h("div.charts", {}, charts(points, range, cursor)),
        h("div.pair", {}, reasons(status, meanings ?? {}), memoryCard(status)),
      ],
    };
  },
};

/**
 * @param {Status} status
 * @param {Findings | undefined} findings
 */
function warnings(status, findings) {
  const found = status.pools.flatMap(({ name, servers }) => {
    const [failing, look] = [servers.filter(isFailing).length, link("pools", {}, "See the pools")];
    if (!servers.some(isUsable)) return notice("bad", `No server of the pool ${name} is up. Visitors get stored pages where there are any.`, look);
    return failing ? notice("warn", `In the pool ${name}, ${failing} of ${counted(servers.length, "server")} ${failing === 1 ? "is" : "are"} failing.`, look) : [];
  });
  if (status.cache.disk_fault) found.push(notice("bad", `The cache cannot be written to disk: ${status.cache.disk_fault}`));
  if (certificates.alarms?.(status, findings)) found.push(notice("warn", "A certificate needs a look.", link("certificates", {}, "See the certificates")));
  if (status.cluster?.state === "cut_off") found.push(notice("bad", "This front is cut off from the others.", link("nodes", {}, "See the nodes")));
  const worst = findings?.findings[0];
  if (worst) found.push(notice("warn", prose(worst.title), link("doctor", {}, `See ${counted(findings.findings.length, "finding")}`)));
  return found.length > 0 && h("div.warnings", {}, found);
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} pick
 */
const sum = (items, pick) => items.reduce((all, item) => all + pick(item), 0);

/**
 * The median of the steps' medians, since percentiles cannot be added up.
 * @param {Point[]} points
 */
function usualWait(points) {
  const values = points.flatMap(({ latency }) => latency?.p50 ?? []).sort((a, b) => a - b);
  return values.length ? values[values.length >> 1] : null;
}

/** @param {Point[]} points */
function worstWait(points) {
  const values = points.flatMap(({ latency }) => latency?.p99 ?? []);
  return values.length ? Math.max(...values) : null;
}

/** @param {Point[]} points */
function fromCache(points) {
  const asked = sum(points, (point) => total(point) - point.local);
  return asked ? sum(points, (point) => point.hits + point.stale) / asked : null;
}

/**
 * @param {Status} status
 * @param {Point[]} points
 * @param {Range} range
 */
function figures({ requests, hit_ratio, pools, connections }, points, { step, label }) {
  const recent = points.slice(-Math.ceil(10 / step));
  const rate = (/** @type {(point: Point) => number} */ pick) => sum(recent, pick) / (recent.length * step || 1);
  const [active, errors] = [sum(pools.flatMap((pool) => pool.servers), (server) => server.active), sum(points, (point) => point.errors)];
  const failed = errors ? link("requests", { status: "5xx" }, `${counted(errors, "error")} in ${label}`) : `No errors in ${label}`;
  return h(
    "dl.figures",
    {},
    figure("Hit ratio, 100 s", percent(hit_ratio[100]), `${percent(hit_ratio[10])} in 10 s, ${percent(hit_ratio[1000])} in 1,000 s`),
    figure("Requests a second", brief(rate(total)), [h("span", { id: "total" }, whole(requests.total)), ` in all, ${bytes(rate((point) => point.bytes))}/s now`]),
    figure("Application’s latency", milliseconds(usualWait(points)), failed),
    figure("Waiting for a worker", whole(sum(pools, (pool) => pool.queued)), `${whole(active)} at work, ${counted(connections, "connection")}`),
  );
}

/**
 * Groups the points into `count` columns. Columns begin at round times, so that they keep their points as time moves on.
 * @param {Point[]} points
 * @param {Range} range
 * @param {number} count
 */
function columns(points, range, count) {
  const width = (range.step * range.count) / count;
  const last = Math.floor((points.at(-1)?.time ?? Date.now() / 1000) / width) * width;
  const times = Array.from({ length: count }, (_, at) => last - (count - 1 - at) * width);
  const groups = times.map((time) => points.filter((point) => point.time >= time && point.time < time + width));
  /** @type {(label: string, colour: string, shape: Series["shape"], measure: (points: Point[]) => number | null) => Series} */
  const series = (label, colour, shape, measure) => {
    const values = groups.map((group) => (group.length ? measure(group) : null));
    return { label, colour, shape, values, summary: points.length ? measure(points) : null };
  };
  return { times, series };
}

/**
 * @param {Point[]} points
 * @param {Range} range
 * @param {Cursor} cursor
 */
function charts(points, range, cursor) {
  const [fine, coarse] = [range.count, COARSE_COLUMNS].map((count) => columns(points, range, count));
  /** @type {(field: Exclude<keyof Point, "latency">) => (points: Point[]) => number} */
  const rate = (field) => (own) => sum(own, (point) => point[field]) / (own.length * range.step);
  /** @type {(field: "active" | "queued") => (points: Point[]) => number} */
  const most = (field) => (own) => Math.max(...own.map((point) => point[field]));
  const errors = fine.series("5xx", "error", "line", rate("errors"));
  const traffic = [...KINDS.map(({ id, field, label }) => fine.series(label, id, "bars", rate(field))), { ...errors, values: errors.values.map((value) => value || null) }];
  const ratio = [coarse.series("From the cache", "hit", "area", fromCache)];
  const latency = [coarse.series("Median", "stale", "area", usualWait), coarse.series("Worst p99", "miss", "line", worstWait)];
  const queue = [coarse.series("At work", "stale", "bars", most("active")), coarse.series("Waiting", "miss", "bars", most("queued"))];
  /** @type {Pick<Chart, "times" | "cursor" | "formatTime" | "format" | "least" | "ifEmpty">} */
  const common = {
    times: coarse.times,
    cursor,
    formatTime: (seconds) => time(seconds, range.step < 60 ? "second" : "minute"),
    format: brief,
    least: 2,
    ifEmpty: "Nothing went to the application",
  };
  return [
    chart({ ...common, title: "Traffic", note: "Requests a second, on average", times: fine.times, series: traffic, ifEmpty: "No requests in this period" }),
    chart({ ...common, title: "Hit ratio", note: "Over the period", series: ratio, format: percent, least: 1, ifEmpty: "Nothing was asked of the cache" }),
    chart({ ...common, title: "Latency", note: "The wait for the application", series: latency, format: milliseconds, least: 10 }),
    chart({ ...common, title: "Queue depth", note: "The most at once", series: queue }),
  ];
}

/**
 * @param {Status} status
 * @param {Record<string, string>} meanings
 */
function reasons({ requests, uptime_seconds }, meanings) {
  const ranked = Object.entries(requests.reasons).sort(([, a], [, b]) => b - a).slice(0, MAX_REASONS);
  const rows = ranked.map(([reason, count]) =>
    h("li", { "data-key": reason }, link("requests", { reason }, reason), h("b", {}, whole(count)), bar(count / ranked[0][1], "miss"), h("p.note", {}, prose(meanings[reason] ?? ""))),
  );
  const body = rows.length ? h("ul.ranking", {}, rows) : h("p.nothing", {}, requests.total ? "Every request was a hit." : "No request has come yet.");
  return card({ title: "Why requests were not hits", note: `In the ${span(uptime_seconds)} since the server started` }, body);
}

/** @param {Status} status */
function memoryCard({ memory, cache }) {
  /** @type {(label: string, used: number | null, limit: number, note: string, mayFill?: boolean) => HTMLElement} */
  const row = (label, used, limit, note, mayFill) => {
    const share = (used ?? 0) / limit;
    const amount = h("b", {}, bytes(used), h("span.note", {}, ` of ${bytes(limit)}`));
    return h("li", {}, h("span", {}, label), amount, bar(share, share > 0.9 && !mayFill ? "error" : "hit"), h("p.note", {}, note));
  };
  const rows = [
    row("Server’s memory", memory.resident, memory.limit, "Without the workers, which have their own"),
    row("Requests in progress", memory.work, memory.max_work, "Connections and buffers"),
    row("Cache in memory", cache.bytes, cache.max_bytes, counted(cache.entries, "URL"), true),
    cache.max_disk_bytes > 0 && row("Cache on disk", cache.disk_bytes, cache.max_disk_bytes, counted(cache.disk_entries, "URL"), true),
  ];
  return card({ title: "Memory and disk", note: "What is used of each limit" }, h("ul.ranking", {}, rows));
}
