// Draws charts over time. The drawing stretches to fill its box, and the labels are ordinary text around it.

import { h } from "./dom.js";

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {string} colour
 * @property {(number | null)[]} values One for each time. `null` is a gap.
 * @property {"bars" | "line" | "area"} shape Bars are stacked.
 * @property {number | null} summary What the legend shows while nothing is pointed at.
 *
 * @typedef {object} Chart
 * @property {string} title
 * @property {string} note What the summaries are.
 * @property {number[]} times
 * @property {Series[]} series
 * @property {(value: number) => string} format
 * @property {(time: number) => string} formatTime
 * @property {number} least The axis reaches at least this.
 * @property {string} ifEmpty
 * @property {Cursor} cursor
 */

const HEIGHT = 100;

/** The time under the pointer. Charts that share a cursor highlight the same time. */
export class Cursor {
  /** @type {number | undefined} */
  time;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.redraw = redraw;
  }

  /** @param {number} [time] */
  move(time) {
    if (time === this.time) return;
    this.time = time;
    this.redraw();
  }
}

/**
 * A card with a chart and its legend.
 * @param {Chart} settings
 */
export function chart(settings) {
  const { title, note, times, series, format, formatTime, cursor } = settings;
  const at = cursor.time === undefined ? -1 : times.findLastIndex((time) => time <= Number(cursor.time));
  const entries = series.map(({ label, colour, values, summary }) => {
    const value = at < 0 ? summary : values[at];
    return h(`li.${colour}`, {}, label, h("b", {}, value === null ? "–" : format(value)));
  });
  const heading = h("div", {}, h("h2", {}, title), h("p.note", {}, at < 0 ? note : `At ${formatTime(times[at])}`));
  return h("section.card.chart", { "data-key": title }, h("header", {}, heading, h("ul.legend", {}, entries)), plot(settings, at));
}

/**
 * @param {Chart} settings
 * @param {number} at
 */
function plot({ title, times, series, format, formatTime, least, ifEmpty, cursor }, at) {
  const stacks = times.map((_, x) => series.reduce((sum, { shape, values }) => sum + (shape === "bars" ? (values[x] ?? 0) : 0), 0));
  const highest = Math.max(...stacks, ...series.flatMap(({ values }) => values.map((value) => value ?? 0)));
  const top = highest > least ? roundUp(highest) : least;
  const isEmpty = highest === 0 && series.every(({ shape, values }) => shape === "bars" || values.every((value) => value === null));
  const moveTo = (/** @type {number} */ x) => cursor.move(times[Math.min(Math.max(x, 0), times.length - 1)]);
  const controls = {
    tabindex: 0,
    role: "group",
    "aria-label": `${title} over time. The arrow keys move through it.`,
    onpointermove: (/** @type {PointerEvent & { currentTarget: Element }} */ { clientX, currentTarget }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      moveTo(Math.floor(((clientX - left) / width) * times.length));
    },
    onkeydown: (/** @type {KeyboardEvent} */ { key }) => {
      if (key === "ArrowLeft" || key === "ArrowRight") moveTo(at < 0 ? times.length : at + (key === "ArrowLeft" ? -1 : 1));
    },
    onpointerleave: () => cursor.move(),
    onblur: () => cursor.move(),
  };
  const area = h(
    "div.area",
    controls,
    h("svg", { viewBox: `0 0 ${times.length} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true }, shapes(series, top)),
    at >= 0 && h("i.cursor", { style: `left: ${((at + 0.5) / times.length) * 100}%` }),
    isEmpty && h("p.blank", {}, h("span", {}, ifEmpty)),
  );
  const marks = [0, times.length >> 1, times.length - 1].map((x) => h("span", {}, formatTime(times[x])));
  const scale = [top, top / 2, 0].map((value) => h("span", {}, format(value)));
  return h("div.plot", {}, h("div.scale", { "aria-hidden": true }, scale), area, h("div.times", { "aria-hidden": true }, marks));
}

/**
 * @param {Series[]} series
 * @param {number} top
 */
function shapes(series, top) {
  const y = (/** @type {number} */ value) => (HEIGHT - (value / top) * HEIGHT).toFixed(2);
  /** @type {number[]} */
  const floors = [];
  return series.flatMap(({ colour, values, shape }) => {
    if (shape === "bars") {
      const bars = values.map((value, x) => {
        const floor = floors[x] ?? 0;
        floors[x] = floor + (value ?? 0);
        return value ? `M${x + 0.12} ${y(floor)}V${y(floors[x])}h.76V${y(floor)}z` : "";
      });
      return h(`path.bars.${colour}`, { d: bars.join("") });
    }
    const drawn = runs(values).map((run) => ({ run, d: `M${run.map(([x, value]) => `${x + 0.5} ${y(value)}`).join("L")}h0` }));
    const fills = drawn.map(({ run, d }) => `${d}V${HEIGHT}H${run[0][0] + 0.5}z`);
    const line = h(`path.line.${colour}`, { d: drawn.map(({ d }) => d).join("") });
    return shape === "area" ? [h(`path.fill.${colour}`, { d: fills.join("") }), line] : line;
  });
}

/**
 * Splits the values at their gaps into unbroken runs of points.
 * @param {(number | null)[]} values
 */
function runs(values) {
  /** @type {[x: number, value: number][][]} */
  const found = [];
  values.forEach((value, x) => {
    if (value === null) return;
    if ((values[x - 1] ?? null) === null) found.push([]);
    found[found.length - 1].push([x, value]);
  });
  return found;
}

/**
 * Rounds up to a round number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, ...(unit < 10 ? [] : [3]), 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
