import { h } from "../dom.js";
import { span, time } from "../format.js";
import { badge, empty, prose, table } from "../parts.js";

/** @import { Certificate, View } from "../types.js" */

/** @type {Record<string, string>} */
const SOURCES = { acme: "ACME", files: "Your files", local: "Local authority" };
/** Only a certificate from files waits for a person to renew it. */
const SOON_SECONDS = 14 * 86_400;

/** @type {View} */
export const certificates = {
  id: "certificates",
  title: "Certificates",
  about: "Those from ACME and the local authority renew themselves.",
  icon: "M5.5 10.5h13V20h-13zM8.5 10.5V7.5a3.5 3.5 0 0 1 7 0v3M12 14.3v2",
  alarms: (status) => status.certificates.filter((own) => ["miss", "error"].includes(health(own).tone)).length,
  open: () => ({
    draw({ certificates: all, listen_tls }) {
      const none = listen_tls.length
        ? empty("There is no certificate yet", "No site has a name that one could be made for.")
        : empty("HTTPS is off", "With an address for it, each site gets a certificate by itself.", 'listen_tls = ["[::]:443"]');
      return h("section.card", {}, all.length ? listing(all) : none);
    },
  }),
};

/** @param {string} expires */
const secondsLeft = (expires) => (Date.parse(expires) - Date.now()) / 1000;

/** @param {Certificate} certificate */
function health({ source, expires, error }) {
  if (!expires) return error ? { word: "failing", tone: "error" } : { word: "ordered", tone: "local" };
  if (secondsLeft(expires) <= 0) return { word: "expired", tone: "error" };
  if (error) return { word: "not renewed", tone: "miss" };
  return source === "files" && secondsLeft(expires) < SOON_SECONDS ? { word: "expires soon", tone: "miss" } : { word: "valid", tone: "hit" };
}

/** @param {Certificate[]} all */
function listing(all) {
  const until = (/** @type {Certificate} */ { expires }) => {
    if (!expires) return "–";
    const left = secondsLeft(expires);
    return [time(Date.parse(expires) / 1000, "date"), h("div.note", {}, left > 0 ? `in ${span(left)}` : `${span(-left)} ago`)];
  };
  return table(
    [
      { label: "Hosts", kind: "wide", cell: ({ hosts, error }) => [h("b", {}, hosts.join(", ")), error && h("p.refusal", {}, prose(error))] },
      { label: "State", cell: (own) => badge(health(own).word, health(own).tone) },
      { label: "From", cell: ({ source }) => SOURCES[source] ?? source },
      { label: "Expires", kind: "number", cell: until },
    ],
    all,
    ({ hosts }) => hosts.join(),
  );
}
