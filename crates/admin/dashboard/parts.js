// The components from which the views are built.

import { h } from "./dom.js";
import { percent, whole } from "./format.js";

/** @import { Child, Context, Counts } from "./types.js" */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

/** The ways in which the cache can handle a request. `id` is also the name of the colour. */
export const KINDS = /** @type {const} */ ([
  { id: "hit", field: "hits", label: "Hit" },
  { id: "stale", field: "stale", label: "Stale" },
  { id: "miss", field: "misses", label: "Miss" },
  { id: "bypass", field: "bypassed", label: "Bypass" },
  { id: "local", field: "local", label: "Local" },
]);

/**
 * The number of requests of all kinds.
 * @param {Counts} counts
 */
export const total = (counts) => KINDS.reduce((sum, { field }) => sum + counts[field], 0);

/**
 * The share of requests that the cache answered, leaving out those that were answered locally.
 * @param {Counts} counts
 */
export function hitRatio(counts) {
  const asked = total(counts) - counts.local;
  return asked ? (counts.hits + counts.stale) / asked : null;
}

/**
 * An icon from an SVG path.
 * @param {string} path
 */
export const icon = (path) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: path }));

/**
 * A panel with a heading.
 * @param {{ title: Child, note?: Child, tools?: Child, key?: string }} head
 * @param {...Child} body
 */
export function card({ title, note, tools, key }, ...body) {
  const heading = h("div", {}, h("h2", {}, title), note && h("p.note", {}, note));
  return h("section.card", { "data-key": key }, h("header", {}, heading, tools && h("div.tools", {}, tools)), ...body);
}

/**
 * One large number with its label.
 * @param {string} label
 * @param {Child} value
 * @param {Child} [note]
 */
export function figure(label, value, note) {
  return h("div.figure", { "data-key": label }, h("dt", {}, label), h("dd.value", {}, value), note && h("dd.note", {}, note));
}

/**
 * A short coloured label.
 * @param {Child} text
 * @param {Tone | string} tone Or the `id` of a kind.
 */
export const badge = (text, tone) => h(`span.badge.${tone}`, {}, text);

/**
 * A message with an icon, and perhaps a button.
 * @param {Tone} tone
 * @param {Child} text
 * @param {Child} [action]
 */
export function notice(tone, text, action) {
  const shape = tone === "good" ? "M5 12.5l4.5 4.5L19 7.5" : "M12 4l9.5 16h-19zM12 10v4.5M12 17.2v.1";
  return h(`div.notice.${tone}`, {}, icon(shape), h("p", {}, text), action);
}

/**
 * What a view shows when it has no data, perhaps with the settings that would change that.
 * @param {string} title
 * @param {string} text
 * @param {string} [toml] Lines that would change it.
 */
export function empty(title, text, toml) {
  return h("div.empty", {}, h("h2", {}, title), h("p", {}, prose(text)), toml && h("pre", {}, toml));
}

/**
 * Renders a sentence from the server, in which backticks mark code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));
}

/**
 * A horizontal bar that is filled to a share from 0 to 1.
 * @param {number} share
 * @param {string} [colour]
 */
export function bar(share, colour = "hit") {
  const width = `${Math.min(share || 0, 1) * 100}%`;
  return h("div.bar", { "aria-hidden": true }, share > 0 && h(`span.${colour}`, { style: `width: ${width}` }));
}

/**
 * A bar that shows the share of each kind of request.
 * @param {Counts} counts
 */
export function mix(counts) {
  const [sum, present] = [total(counts), KINDS.filter(({ field }) => counts[field] > 0)];
  const label = present.map(({ field, label }) => `${label} ${whole(counts[field])} (${percent(counts[field] / sum)})`).join(", ");
  const parts = present.map(({ id, field }) => h(`span.${id}`, { style: `flex: ${counts[field] / sum}` }));
  return h("div.bar", { role: "img", "aria-label": label || "No requests", title: label }, parts);
}

/**
 * A table. On a narrow screen each row becomes a block, with the first `wide` column on top.
 * @template T
 * @param {{ label: string, cell: (row: T) => Child, kind?: "wide" | "number" | "actions" }[]} columns
 * @param {T[]} rows
 * @param {(row: T, at: number) => string} key
 */
export function table(columns, rows, key) {
  const heads = columns.map(({ label, kind }) => h(`th.${kind ?? "text"}`, { scope: "col" }, h("span", {}, label)));
  const cells = (/** @type {T} */ row) =>
    columns.map(({ label, cell, kind }) => h(`td.${kind ?? "text"}`, { "data-label": label }, cell(row)));
  const body = rows.map((row, at) => h("tr", { "data-key": key(row, at) }, cells(row)));
  return h("div.rows", {}, h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, body)));
}

/**
 * A link to a view, with parameters.
 * @param {string} view
 * @param {Record<string, string>} params
 * @param {...Child} children
 */
export function link(view, params, ...children) {
  const query = String(new URLSearchParams(params));
  return h("a", { href: `#/${view}${query && `?${query}`}` }, ...children);
}

/**
 * A row of buttons of which one is chosen. The choice is kept in the address.
 * @param {Context} context
 * @param {{ name: string, label: string, chosen: string }} parameter
 * @param {[value: string, label: string][]} options
 */
export function switcher(context, { name, label, chosen }, options) {
  const button = (/** @type {[string, string]} */ [value, text]) =>
    h("button", { type: "button", "aria-pressed": value === chosen, onclick: () => context.set({ [name]: value }) }, text);
  return h("div.switcher", { role: "group", "aria-label": label }, options.map(button));
}

/**
 * A filter that is kept in the address: a list if it has options, and otherwise text.
 * @param {Context} context
 * @param {{ name: string, label: string, hint?: string, options?: [value: string, label: string][] }} parameter
 */
export function filter(context, { name, label, hint, options }) {
  const value = context.params.get(name) ?? "";
  const oninput = (/** @type {{ target: HTMLInputElement }} */ { target }) => context.set({ [name]: target.value });
  const listed = options && (options.some(([own]) => own === value) ? options : [...options, [value, value]]);
  const control = listed
    ? h("select", { name, oninput }, listed.map(([own, text]) => h("option", { "data-key": own, value: own, selected: own === value }, text)))
    : h("input", { name, value, oninput, type: "search", placeholder: hint, autocomplete: "off", autocapitalize: "off", spellcheck: "false" });
  return h("label.field", { "data-key": name }, h("span", {}, label), control);
}

/**
 * The form that holds a view's filters.
 * @param {...Child} fields
 */
export function filterBar(...fields) {
  return h("form.filters", { role: "search", onsubmit: (event) => event.preventDefault() }, ...fields);
}

/**
 * A filter that chooses one site.
 * @param {Context} context
 * @param {{ name: string }[]} sites
 */
export function siteFilter(context, sites) {
  const options = sites.map(({ name }) => /** @type {[string, string]} */ ([name, siteName(name)]));
  return (sites.length > 1 || context.params.has("site")) && filter(context, { name: "site", label: "Site", options: [["", "All"], ...options] });
}

/**
 * A site's name as the dashboard shows it.
 * @param {string} name
 */
export const siteName = (name) => (name === "*" ? "Any host" : name);
