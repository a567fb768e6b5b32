// Figures as people read them. A unit stays on the line of its number.

const NOTHING = "–";
const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const whole = (value) => plain.format(value);

/** @param {number} value */
export const brief = (value) => compact.format(value < 1 ? Math.round(value * 100) / 100 : value);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number | null} share */
export function percent(share) {
  // Only all is 100%.
  return share === null || Number.isNaN(share) ? NOTHING : `${Math.floor(share * 1000 + 1e-6) / 10}%`;
}

/** @param {number | null} count */
export function bytes(count) {
  if (count === null) return NOTHING;
  const power = Math.min(Math.max(Math.floor(Math.log2(count / 1000) / 10) + 1, 0), 4);
  return `${power ? brief(count / 1024 ** power) : whole(count)}\u00a0${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number | null} value */
export function milliseconds(value) {
  if (value === null) return NOTHING;
  return value < 999.5 ? `${value < 10 ? Math.round(value * 10) / 10 : whole(value)}\u00a0ms` : `${brief(value / 1000)}\u00a0s`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds >= 2 * 86_400) return `${whole(seconds / 86_400)}\u00a0days`;
  if (seconds >= 2 * 3600) return `${whole(seconds / 3600)}\u00a0h`;
  return seconds >= 120 ? `${whole(seconds / 60)}\u00a0min` : `${seconds < 10 ? Math.round(seconds * 10) / 10 : whole(seconds)}\u00a0s`;
}

const CLOCKS = {
  second: new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" }),
  minute: new Intl.DateTimeFormat("en-GB", { timeStyle: "short" }),
  hour: new Intl.DateTimeFormat("en-GB", { weekday: "short", hour: "2-digit", minute: "2-digit" }),
  day: new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" }),
  date: new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" }),
};

/**
 * In the browser's time zone.
 * @param {number} seconds Since 1970.
 * @param {keyof typeof CLOCKS} [precision]
 */
export const time = (seconds, precision = "second") => CLOCKS[precision].format(seconds * 1000);
