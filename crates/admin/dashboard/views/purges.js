import { get } from "../api.js";
import { h } from "../dom.js";
import { counted, time, whole } from "../format.js";
import { badge, card, empty, figure, filterBar, link, siteFilter, table } from "../parts.js";

/** @import { Purge, Site, Status, View } from "../types.js" */

/** @type {View} */
export const purges = {
  id: "purges",
  title: "Purges",
  about: "The latest purges, with what caused each and the stored pages that it covered.",
  icon: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13M10 11v5M14 11v5",
  open(context) {
    /** @type {{ purges: Purge[], sites?: Site[] }} */
    const known = { purges: [] };
    return {
      async load() {
        known.sites ??= await get("sites");
        known.purges = (await get("purges", { site: context.params.get("site") ?? "" })).purges.reverse();
      },
      filters() {
        const field = siteFilter(context, known.sites ?? []);
        return field && filterBar(field);
      },
      draw(status) {
        const none = () => empty("Nothing has been purged", "Purges since the server started appear here, whether an edit, a plug-in or a command made them.");
        return [upkeep(status), h("section.card", { "data-key": "list" }, known.purges.length ? listing(known.purges) : none())];
      },
    };
  },
};

/**
 * What the refills and the audit have done, if they have done anything.
 * @param {Status} status
 */
function upkeep({ refills, audits }) {
  const audited = audits.same + audits.changed + audits.random + audits.inconclusive;
  const figures = [
    figure("Refilled", whole(refills.stored), "popular pages, after a purge"),
    figure("Waiting", whole(refills.waiting), "for their refill"),
    figure("Audited", whole(audited), "pages, rendered again"),
    figure("Changed", audits.changed ? link("doctor", {}, whole(audits.changed)) : "0", "without a purge"),
  ];
  return refills.stored + refills.waiting + audited > 0 && card({ key: "upkeep", title: "In the background", note: "On all sites, since the server started." }, h("dl.figures", {}, figures));
}

/** @param {Purge[]} list */
function listing(list) {
  return table(
    [
      { label: "Time", cell: (purge) => time(purge.time) },
      { label: "Cause", kind: "wide", cell: cause },
      { label: "Pages", kind: "wide", cell: pages },
    ],
    list,
    ({ id }) => String(id),
  );
}

/** @param {Purge} purge */
function cause({ cause, hosts, named, named_count, fallback, widened }) {
  const more = named_count > named.length && `and ${whole(named_count - named.length)} more `;
  const place = `on ${hosts.join(", ") || "every host"}`;
  return [
    h("div.url", {}, cause),
    h("div.tags.note", {}, named.map((name) => h("span.tag", {}, name)), h("span", {}, more, place)),
    fallback && h("div.note", {}, badge("whole site", "miss"), " ", fallback),
    widened && h("div.note", {}, badge("widened", "miss"), " There was no room to note it as it was."),
  ];
}

/** @param {Purge} purge */
function pages({ removed, made_stale, urls, partial, counted: isCounted }) {
  const amount = (/** @type {number} */ count) => `${partial ? "At least " : ""}${counted(count, "page")}`;
  const effects = [removed > 0 && `${amount(removed)} removed`, made_stale > 0 && `${amount(made_stale)} made stale`].filter(Boolean);
  const more = removed + made_stale - urls.length;
  return [
    h("div", {}, effects.join(", ") || (partial ? "Not counted" : "No stored page"), !isCounted && h("span.note", {}, " so far")),
    urls.map((url) => h("div.url.note", {}, url)),
    more > 0 && h("div.note", {}, `and ${whole(more)} more`),
  ];
}
