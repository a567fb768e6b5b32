// The card that shows a pool's overloads: who got the time, what took it, and how the challenges went.

import { h } from "../dom.js";
import { counted, percent, span, whole } from "../format.js";
import { bar, card, figure, notice, table } from "../parts.js";

/** @import { Demand } from "../types.js" */

/** @type {Record<string, string>} */
const CLASSES = {
  "logged-in": "Logged in",
  "proof-of-work": "With a proof of work",
  session: "With the application’s cookie",
  pass: "With a pass",
  "search-engine": "Search engines",
  anonymous: "Everybody else",
  background: "Background work",
};

/**
 * Shows nothing for a pool that has never been overloaded.
 * @param {string} pool
 * @param {Demand | undefined} demand
 */
export function overload(pool, demand) {
  if (!demand?.overloads) return null;
  const { cookie_sent, cookie_passed, work_sent, work_passed } = demand.challenges;
  const last = demand.overloaded ? "One is going on" : `The last ended ${span(demand.seconds_since_overload ?? 0)} ago`;
  const figures = [
    figure("Overloads", whole(demand.overloads), last),
    figure("Time overloaded", span(demand.overloaded_seconds)),
    cookie_sent > 0 && figure("Challenged with a cookie", whole(cookie_sent), `${whole(cookie_passed)} passed`),
    work_sent > 0 && figure("Asked for a proof of work", whole(work_sent), `${whole(work_passed)} passed`),
  ];
  return card(
    { key: `overload of ${pool}`, title: `Overload of ${pool}`, note: "Since the server started" },
    demand.overloaded && h("div.failure", {}, notice("warn", "This pool is overloaded. Logged-in visitors go first, and stale copies are served in place of a wait.")),
    h("dl.figures", {}, figures),
    classes(demand),
    demand.urls.length > 0 && urls(demand),
  );
}

/** @param {Demand} demand */
function classes(demand) {
  const seen = demand.classes.filter(({ requests, queued, refused }) => requests + queued + refused > 0);
  return table(
    [
      { label: "Who got the time", kind: "wide", cell: ({ name }) => CLASSES[name] ?? name },
      { label: "Share", kind: "wide", cell: ({ seconds }) => share(seconds, seen) },
      { label: "Requests", kind: "number", cell: ({ requests }) => whole(requests) },
      { label: "Waiting", kind: "number", cell: ({ queued }) => whole(queued) },
      { label: "Refused", kind: "number", cell: ({ refused }) => whole(refused) },
    ],
    seen,
    ({ name }) => name,
  );
}

/** @param {Demand} demand */
function urls(demand) {
  return table(
    [
      { label: "What took it while the pool was busy", kind: "wide", cell: ({ kind }) => h("code", {}, kind) },
      { label: "Share", kind: "wide", cell: ({ seconds }) => share(seconds, demand.url_shapes) },
      { label: "Rendered", kind: "number", cell: ({ requests }) => counted(requests, "time") },
    ],
    demand.urls,
    ({ kind }) => kind,
  );
}

/**
 * @param {number} seconds
 * @param {{ seconds: number }[]} all
 */
function share(seconds, all) {
  const part = seconds / all.reduce((sum, each) => sum + each.seconds, 0);
  return [bar(part, "miss"), h("div.note", {}, `${percent(part)}, ${span(seconds)}`)];
}
