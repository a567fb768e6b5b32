import { get } from "../api.js";
import { toast } from "../dialog.js";
import { h } from "../dom.js";
import { counted, percent, span } from "../format.js";
import { card, empty, notice, prose, siteName } from "../parts.js";

/** @import { Finding, Findings, View } from "../types.js" */

/** @type {View} */
export const doctor = {
  id: "doctor",
  title: "Doctor",
  about: "What costs the application most, and the lines that mend it.",
  icon: "M9 3h6v6h6v6h-6v6H9v-6H3V9h6z",
  alarms: (_, findings) => findings?.findings.length ?? 0,
  open() {
    /** @type {Findings} */
    let report;
    return {
      every: 5,
      async load() {
        report = await get("findings");
      },
      draw() {
        const { findings, requests, seconds, application_seconds } = report;
        const basis = `the ${counted(requests, "request")} that reached the application in the last ${span(seconds)}, and took it ${span(application_seconds)}`;
        const host = h("p.note", {}, prose("`forecourt doctor` also checks this machine: its disk, its limits, and the sites’ names."));
        if (findings.length) return [h("p.note", {}, `From ${basis}. The costliest comes first.`), ...findings.map((own) => finding(own, application_seconds)), host];
        const nothing = requests ? empty("Nothing to mend so far", `The doctor has seen ${basis}.`) : empty("Nothing to judge yet", "Findings come from requests that reach the application, and there have been none under these settings.");
        return [h("section.card", {}, nothing), host];
      },
    };
  },
};

/**
 * @param {Finding} finding
 * @param {number} worked
 */
function finding({ kind, title, site, seconds_lost, evidence, advice, toml, place, risk }, worked) {
  const share = seconds_lost <= worked && h("span.note", {}, `${percent(seconds_lost / worked)} of its time`);
  const cost = seconds_lost > 0 && h("p.cost", {}, h("b", {}, `${span(seconds_lost)} lost`), share);
  const seen = h("div", {}, h("h3", {}, "Evidence"), h("ul.evidence", {}, evidence.map((line) => h("li", {}, prose(line)))));
  const cure = h("div", {}, h("h3", {}, "What to do"), h("p", {}, prose(advice)), risk && notice("bad", prose(risk)), toml && lines(toml, place));
  return card({ key: `${kind} ${site} ${toml}`, title: prose(title), note: site && siteName(site), tools: cost }, h("div.finding", {}, seen, cure));
}

/**
 * @param {string} toml
 * @param {string | null} place
 */
function lines(toml, place) {
  const copy = async (/** @type {{ currentTarget: Element }} */ { currentTarget }) => {
    const text = currentTarget.closest("figure")?.querySelector("pre");
    try {
      await navigator.clipboard.writeText(toml);
      toast("good", "Copied. After pasting, run `forecourt reload`.");
    } catch {
      // Plain HTTP to another machine has no clipboard.
      if (text) getSelection()?.selectAllChildren(text);
      toast("good", "The lines are selected, for you to copy.");
    }
  };
  const caption = h("figcaption", {}, h("span", {}, prose(`Paste this ${place ?? "into the file"}`)), h("button.small", { onclick: copy }, "Copy"));
  return h("figure.toml", {}, caption, h("pre", {}, toml.trimEnd()));
}
