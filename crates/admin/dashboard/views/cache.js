import { ApiError, get, post } from "../api.js";
import { ask, report, toast } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, counted, span, whole } from "../format.js";
import { badge, empty, filter, filterBar, link, prose, siteFilter, switcher, table } from "../parts.js";

/** @import { UrlListing, Context, Site, Stored, Usage, View } from "../types.js" */

const TAGS_SHOWN = 4;
/** What can be purged, with an example of each. */
const TARGETS = {
  url: ["One URL", "https://example.org/news"],
  prefix: ["URLs that start with", "https://example.org/news/"],
  tag: ["A tag", "post-42"],
  site: ["A site, by its host", "example.org"],
  all: ["Everything", ""],
};

/** @type {View} */
export const cache = {
  id: "cache",
  title: "Cache",
  about: "What is stored, the newest first.",
  icon: "M12 3l9 4.5-9 4.5-9-4.5zM3 12l9 4.5 9-4.5M3 16.5L12 21l9-4.5",
  open(context) {
    const { params } = context;
    /** @type {{ page: UrlListing, sites?: Site[], question: string, cursors: string[] }} */
    const known = { page: { urls: [], next: null, partial: false }, question: "", cursors: [] };
    const tier = () => (params.get("in") === "disk" ? "disk" : "memory");
    const filters = () => Object.fromEntries(["text", "tag", "site"].map((name) => [name, params.get(name) ?? ""]));
    const turnTo = (/** @type {string[]} */ cursors) => {
      known.cursors = cursors;
      context.reload();
      window.scrollTo(0, 0);
    };
    return {
      // Reload rarely: rows must not move while the pointer is on its way to a button, and each search costs the server work.
      every: 3600,
      async load() {
        known.sites ??= await get("sites");
        if (known.question !== String(params)) [known.question, known.cursors] = [String(params), []];
        known.page = await get("cache", { ...filters(), in: tier(), after: known.cursors.at(-1) ?? "" });
      },
      tools: () => [
        switcher(context, { name: "in", label: "Place", chosen: tier() }, [["memory", "In memory"], ["disk", "On disk"]]),
        h("button", { id: "refresh", onclick: context.reload }, "Refresh"),
        h("button.primary", { id: "purge", onclick: () => purgeMany(context) }, "Purge…"),
      ],
      filters: () =>
        filterBar(
          filter(context, { name: "text", label: "URL contains", hint: "/news" }),
          filter(context, { name: "tag", label: "Tag", hint: "post-42" }),
          siteFilter(context, known.sites ?? []),
        ),
      draw({ cache: usage }) {
        const { page, cursors } = known;
        const { next } = page;
        const buttons = [
          cursors.length > 0 && h("button.small", { "data-key": "newer", onclick: () => turnTo(cursors.slice(0, -1)) }, "Newer"),
          next && h("button.small", { "data-key": "older", onclick: () => turnTo([...cursors, next]) }, page.urls.length ? "Older" : "Search on"),
        ];
        const foot = h("div.footnote", {}, h("span", {}, usageNote(usage, tier(), page)), h("div.tools", {}, buttons));
        return h("section.card", {}, page.urls.length ? listing(context, page.urls) : emptyNote(usage, tier(), page, Object.values(filters()).some(Boolean)), foot);
      },
    };
  },
};

/**
 * @param {Usage} usage
 * @param {string} tier
 * @param {UrlListing} page
 */
function usageNote(usage, tier, { urls, partial }) {
  const [count, size] = tier === "disk" ? [usage.disk_entries, usage.disk_bytes] : [usage.entries, usage.bytes];
  const rest = partial ? " Only the first million were searched." : "";
  return `${whole(urls.length)} shown. The ${tier} holds ${counted(count, "URL")} in ${bytes(size)}.${rest}`;
}

/**
 * @param {Usage} usage
 * @param {string} tier
 * @param {UrlListing} page
 * @param {boolean} isFiltered
 */
function emptyNote(usage, tier, page, isFiltered) {
  if (tier === "disk" && usage.max_disk_bytes === 0) return empty("Nothing is kept on disk", "The file says `disk = 0`.");
  if (page.next) return empty("No match so far", "The disk is searched a part at a time, so that visitors do not wait.");
  const elsewhere = tier === "memory" && usage.disk_entries > 0 ? " There may be more on disk." : "";
  return isFiltered ? empty("No stored URL matches", `Try less text, or another tag.${elsewhere}`) : empty("Nothing is stored here", `A page is stored once somebody has asked for it.${elsewhere}`);
}

/**
 * @param {Context} context
 * @param {Stored[]} urls
 */
function listing(context, urls) {
  const actions = (/** @type {Stored} */ stored) => [
    stored.exact && link("explain", { url: stored.url }, "Explain"),
    h("button.small", { onclick: () => purgeOne(context, stored), "aria-label": `Purge ${stored.url}` }, "Purge"),
  ];
  return table(
    [
      { label: "URL", kind: "wide", cell: (stored) => description(context, stored) },
      { label: "State", cell: state },
      { label: "Age", kind: "number", cell: ({ age }) => span(age) },
      { label: "Size", kind: "number", cell: (stored) => bytes(stored.bytes) },
      { label: "Actions", kind: "actions", cell: actions },
    ],
    urls,
    ({ url }) => url,
  );
}

/**
 * @param {Context} context
 * @param {Stored} stored
 */
function description(context, { url, status, media_type, variants, vary, personal, tags, tag_count }) {
  const [, origin, target] = /^(\w+:\/\/[^/]*)(.*)/s.exec(url) ?? ["", "", url];
  const facts = [status, media_type?.split(";")[0], variants > 1 && `${variants} variants${vary && ` by ${vary}`}`, personal && "one visitor’s own"];
  const buttons = tags.slice(0, TAGS_SHOWN).map((tag) => h("button.tag", { title: "Show all with this tag", onclick: () => context.set({ tag }) }, tag));
  const more = tag_count > TAGS_SHOWN && h("span", { title: tags.slice(TAGS_SHOWN).join(" ") }, `and ${counted(tag_count - TAGS_SHOWN, "more tag")}`);
  return [h("div.url", {}, h("span.note", {}, origin), target), h("div.tags.note", {}, h("span", {}, facts.filter(Boolean).join(" · ")), buttons, more)];
}

/** @param {Stored} stored */
function state({ state, ttl }) {
  const [label, tone] = { fresh: ["fresh", "hit"], grace: ["in grace", "stale"], expired: ["expired", "local"] }[state];
  return [badge(label, tone), h("span.note", {}, ttl > 0 ? ` ${span(ttl)} left` : ` ${span(-ttl)} over`)];
}

/** @param {object} order */
async function purge(order) {
  const { cluster } = await post("purge", order, { "Forecourt-Cause": "the dashboard" });
  if (cluster?.acknowledged === false) throw new ApiError("It is purged here, but other front servers may still have it.");
}

/**
 * @param {Context} context
 * @param {Stored} stored
 */
async function purgeOne(context, { url, exact }) {
  // Drop an incomplete percent escape at the end, because it would match nothing.
  const prefix = url.replace(/\?.*/s, "?").replace(/%.?$/, "");
  const text = ["A part of this URL is not shown, so this purges all that start with ", h("code", {}, prefix)];
  if (!exact && !(await ask({ title: "Purge more than this URL?", text, verb: "Purge" }))) return;
  await report(purge({ targets: [exact ? { url } : { prefix }] }), `Purged ${exact ? url : `${prefix}…`}`);
  context.reload();
}

/** @param {Context} context */
async function purgeMany(context) {
  const tag = context.params.get("tag");
  const value = /** @type {HTMLInputElement} */ (h("input", { name: "value", value: tag, required: true, "aria-label": "Which", autocomplete: "off", spellcheck: "false" }));
  const adapt = (/** @type {keyof typeof TARGETS} */ kind) => Object.assign(value, { placeholder: TARGETS[kind][1], hidden: kind === "all", required: kind !== "all" });
  adapt(tag ? "tag" : "url");
  const options = Object.entries(TARGETS).map(([kind, [label]]) => h("option", { value: kind, selected: kind === "tag" && Boolean(tag) }, label));
  const fields = [
    h("label.field", {}, h("span", {}, "What"), h("select", { name: "kind", oninput: ({ target }) => adapt(target.value) }, options)),
    value,
    h("label.check", {}, h("input", { type: "checkbox", name: "soft" }), "Soft: mark it stale, and keep it for grace and outages"),
  ];
  const attempt = (/** @type {FormData} */ form) => {
    const [kind, text] = [String(form.get("kind")), value.value.trim()];
    const target = kind === "all" || kind === "site" ? "all" : { [kind]: text };
    return purge({ targets: [target], site: kind === "site" ? text : null, soft: form.has("soft") });
  };
  const text = prose("Every variant goes, from memory and disk. The next visitor waits for the application.");
  if (await ask({ title: "Purge from the cache", text, verb: "Purge", fields, attempt })) toast("good", "Purged.");
  context.reload();
}
