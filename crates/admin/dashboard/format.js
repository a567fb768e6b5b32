// Formats numbers and times for display. A no-break space keeps each unit with its number.

const NOTHING = "–";
const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * A whole number, with separators for thousands.
 * @param {number} value
 */
export const whole = (value) => plain.format(value);

/**
 * A number with three significant digits, as in "12.3K".
 * @param {number} value
 */
export const brief = (value) => compact.format(value < 1 ? Math.round(value * 100) / 100 : value);

/**
 * A count with its noun, as in "3 pages".
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * A share from 0 to 1 as a percentage.
 * @param {number | null} share
 */
export function percent(share) {
  // Round down, so that only a share of exactly 1 shows as 100%.
  return share === null || Number.isNaN(share) ? NOTHING : `${Math.floor(share * 1000 + 1e-6) / 10}%`;
}

/**
 * A size in bytes, with a suitable unit.
 * @param {number | null} count
 */
export function bytes(count) {
  if (count === null) return NOTHING;
  const power = Math.min(Math.max(Math.floor(Math.log2(count / 1000) / 10) + 1, 0), 4);
  return `${power ? brief(count / 1024 ** power) : whole(count)}\u00a0${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/**
 * A time that is given in milliseconds, as in "25 ms" or "1.5 s".
 * @param {number | null} value
 */
export function milliseconds(value) {
  if (value === null) return NOTHING;
  return value < 999.5 ? `${value < 10 ? Math.round(value * 10) / 10 : whole(value)}\u00a0ms` : `${brief(value / 1000)}\u00a0s`;
}

/**
 * A duration that is given in seconds, in the largest unit of which it has at least two.
 * @param {number} seconds
 */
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
 * A point in time, in the browser's time zone.
 * @param {number} seconds Since 1970.
 * @param {keyof typeof CLOCKS} [precision]
 */
export const time = (seconds, precision = "second") => CLOCKS[precision].format(seconds * 1000);
