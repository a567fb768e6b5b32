import { get } from "../api.js";
import { Cursor, chart } from "../chart.js";
import { h } from "../dom.js";
import { brief, percent, time, whole } from "../format.js";
import { bar, card, empty, filter, filterBar, siteFilter, switcher } from "../parts.js";

/** @import { Site, View, Views } from "../types.js" */

const PERIODS = /** @type {const} */ ([
  { from: "1h", label: "Hour", series: "1m", step: "minute", clock: "minute" },
  { from: "1d", label: "Day", series: "30m", step: "half hour", clock: "hour" },
  { from: "7d", label: "Week", series: "3h", step: "three hours", clock: "hour" },
  { from: "30d", label: "Month", series: "1d", step: "day", clock: "day" },
  { from: "364d", label: "Year", series: "7d", step: "week", clock: "day" },
]);
const LIMIT = 25;

/** @type {View} */
export const viewed = {
  id: "viewed",
  title: "Most viewed",
  about: "Views of the pages that are counted, cache hits included.",
  icon: "M5 20v-8M12 20V4M19 20v-12",
  open(context) {
    const { params } = context;
    const cursor = new Cursor(context.redraw);
    const chosen = () => PERIODS.find(({ from }) => from === params.get("from")) ?? PERIODS[0];
    /** @type {{ period: (typeof PERIODS)[number], answer: Views, sites?: Site[] }} */
    const known = { period: chosen(), answer: { views: 0, items: [], series: [] } };
    return {
      every: 5,
      async load() {
        const period = chosen();
        known.sites ??= await get("sites");
        const narrowed = { site: params.get("site") ?? "", prefix: params.get("prefix") ?? "" };
        known.answer = await get("views", { ...narrowed, from: period.from, series: period.series, limit: LIMIT });
        known.period = period;
      },
      tools: () => switcher(context, { name: "from", label: "Period", chosen: chosen().from }, PERIODS.map(({ from, label }) => [from, label])),
      filters: () => filterBar(filter(context, { name: "prefix", label: "Starts with", hint: "/videos/" }), siteFilter(context, known.sites ?? [])),
      draw() {
        const { period, answer } = known;
        if (!answer.items.length) {
          const how = "Only routes with `count = true` are counted, and pages that send `Forecourt-Count`.";
          return h("section.card", {}, empty(`No views in the last ${period.label.toLowerCase()}`, how, '[[site.route]]\npath = "/videos/"\ncount = true'));
        }
        const overTime = chart({
          title: "Views",
          note: `In each ${period.step} of the last ${period.label.toLowerCase()}`,
          times: answer.series.map(({ from }) => Date.parse(from) / 1000),
          series: [{ label: "Views", colour: "hit", shape: "bars", values: answer.series.map(({ views }) => views), summary: answer.views }],
          format: brief,
          formatTime: (seconds) => time(seconds, period.clock),
          least: 2,
          ifEmpty: "No views",
          cursor,
        });
        return [overTime, ranking(answer, (known.sites?.length ?? 0) > 1)];
      },
    };
  },
};

/**
 * @param {Views} answer
 * @param {boolean} showsSite
 */
function ranking({ items, views: all }, showsSite) {
  const rows = items.map(({ site, item, views }) =>
    h(
      "li",
      {},
      h("span.url", {}, showsSite && site !== "*" && h("span.note", {}, `${site} `), item),
      h("b", {}, whole(views), h("span.share", {}, percent(views / all))),
      bar(views / items[0].views),
    ),
  );
  return card({ title: items.length < LIMIT ? "By item" : `The top ${LIMIT}` }, h("ol.ranking", {}, rows));
}
