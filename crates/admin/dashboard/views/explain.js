import { explainError, post } from "../api.js";
import { h } from "../dom.js";
import { span } from "../format.js";
import { badge, card, empty, figure, notice, prose, siteName } from "../parts.js";

/** @import { Child, Explanation, View } from "../types.js" */

/** @type {Record<string, string>} */
const TONES = { hit: "hit", stale: "stale", miss: "miss", uncacheable: "miss", bypass: "bypass", refused: "error", failed: "error" };

/** @type {View} */
export const explain = {
  id: "explain",
  title: "Explain",
  about: "Every decision about one URL, with the header or the line of the file behind it.",
  icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM9.3 9.6a2.7 2.7 0 1 1 4 2.4c-.8.5-1.3 1-1.3 1.9M12 16.8v.1",
  open(context) {
    /** @type {() => Child} */
    let result = () => h("section.card", {}, empty("Why was that a miss?", "Give a URL, or a path of the first site. If it is not cached, Forecourt fetches it to see why, and stores nothing."));
    let isBusy = false;
    const run = async (/** @type {string} */ url, /** @type {string} */ lines) => {
      const given = lines.split("\n").filter((line) => line.trim());
      const wrong = given.find((line) => !line.includes(":"));
      if (wrong) return () => notice("bad", prose(`\`${wrong}\` is not a header. Write \`Name: value\`.`));
      const headers = given.map((line) => line.split(/:(.*)/, 2).map((part) => part.trim()));
      return post("explain", { url, headers }).then(
        (answer) => () => explanation(answer),
        (error) => () => notice("bad", prose(explainError(error))),
      );
    };
    const start = async (/** @type {string} */ url, lines = "") => {
      if (isBusy) return;
      isBusy = true;
      [result, isBusy] = [await run(url, lines), false];
      context.redraw();
    };
    const onsubmit = (/** @type {SubmitEvent & { target: HTMLFormElement }} */ event) => {
      event.preventDefault();
      const form = new FormData(event.target);
      const url = String(form.get("url")).trim();
      start(url, String(form.get("headers")));
      // The headers stay out of the address, since they may hold a session.
      context.set({ url });
    };
    // Explaining may send a request to the application, so a link on another site must not be able to start it.
    if (context.isOwnLink && context.params.has("url")) start(String(context.params.get("url")));
    return {
      filters: () => question(context.params.get("url") ?? "", isBusy, onsubmit),
      draw: () => h("div.answer", { "aria-busy": isBusy, "aria-live": "polite" }, result()),
    };
  },
};

/**
 * @param {string} url
 * @param {boolean} isBusy
 * @param {(event: any) => void} onsubmit
 */
function question(url, isBusy, onsubmit) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const field = h("input", { ...plain, name: "url", value: url, required: true, inputmode: "url", placeholder: "https://example.org/news" });
  const headers = h("textarea", { ...plain, name: "headers", rows: 3, "aria-label": "Request headers", placeholder: "Cookie: name=value\nAccept-Language: de" });
  return h(
    "form.question",
    { onsubmit },
    h("label.field", {}, h("span", {}, "URL"), field),
    h("button.primary", { "aria-disabled": isBusy }, isBusy ? "Asking…" : "Explain"),
    h("details", {}, h("summary", {}, "Request headers"), headers),
  );
}

/** @param {Explanation} answer */
function explanation({ url, verdict, outcome, reason, site, key, status, fetched, lifetime, tags, steps, headers }) {
  const facts = Object.entries({
    URL: h("code", {}, url),
    Site: site && siteName(site),
    Key: key && h("code", {}, key),
    Status: status && `${status}${fetched ? ", fetched just now" : ""}`,
    Reason: reason,
    Tags: tags.length > 0 && h("span.tags", {}, tags.map((tag) => h("span.tag", {}, tag))),
  });
  const times = lifetime && [
    figure("Lifetime", span(lifetime.fresh)),
    figure("Age", span(lifetime.age)),
    figure("Grace", span(lifetime.grace)),
    figure("In an outage", span(lifetime.outage_grace)),
  ];
  const step = (/** @type {Explanation["steps"][0]} */ { topic, text, causes }) =>
    h("li", {}, h("b", {}, topic), h("div", {}, h("p", {}, prose(text)), causes.map((cause) => h("code.cause", {}, cause))));
  const fields = headers.map(([name, value]) => h("div", {}, h("span.note", {}, `${name}: `), value));
  return [
    card(
      { title: [badge(outcome, TONES[outcome] ?? "local"), " ", ...prose(verdict)] },
      h("dl.facts", {}, facts.flatMap(([label, value]) => (value ? [h("dt", {}, label), h("dd", {}, value)] : []))),
      times && h("dl.figures", {}, times),
    ),
    h("div.pair", {}, card({ title: "Step by step" }, h("ol.steps", {}, steps.map(step))), fields.length > 0 && card({ title: "Response headers" }, h("code.fields", {}, fields))),
  ];
}
