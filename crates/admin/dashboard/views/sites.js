import { get } from "../api.js";
import { h } from "../dom.js";
import { bytes, percent, whole } from "../format.js";
import { KINDS, card, figure, hitRatio, link, mix, siteName, total } from "../parts.js";

/** @import { Site, View } from "../types.js" */

/** @type {View} */
export const sites = {
  id: "sites",
  title: "Sites",
  about: "What each site has served since the server started.",
  icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM3 12h18M12 3c-5 5-5 13 0 18M12 3c5 5 5 13 0 18",
  open() {
    /** @type {Site[]} */
    let all = [];
    return {
      every: 2,
      async load() {
        all = await get("sites");
      },
      draw: () => all.map(siteCard),
    };
  },
};

/** @param {Site} site */
function siteCard(site) {
  const { name, hosts, pool, root, profile, errors } = site;
  const others = hosts.filter((host) => host !== name);
  const facts = [others.length && `Also ${others.join(", ")}`, pool && `Pool ${pool}`, root && `Files in ${root}`, profile && `Profile ${profile}`];
  const tools = [link("requests", { site: name }, "Requests"), link("cache", { site: name }, "Cache")];
  return card(
    { key: name, title: siteName(name), note: facts.filter(Boolean).join(" · "), tools },
    h(
      "dl.figures",
      {},
      figure("Requests", whole(total(site))),
      figure("Hit ratio", percent(hitRatio(site))),
      figure("Errors", errors ? link("requests", { site: name, status: "5xx" }, whole(errors)) : "0"),
      figure("Sent", bytes(site.bytes)),
    ),
    h("div.split", {}, mix(site), h("ul.legend", {}, KINDS.map(({ id, field, label }) => h(`li.${id}`, {}, label, h("b", {}, whole(site[field])))))),
  );
}
