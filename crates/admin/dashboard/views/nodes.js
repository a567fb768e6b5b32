import { h } from "../dom.js";
import { counted, span, time, whole } from "../format.js";
import { drainButton, keeperPage } from "../keeper.js";
import { badge, card, empty, notice, prose, table } from "../parts.js";

/** @import { Cluster, Context, Front, Machine, Server, View } from "../types.js" */

const ROLES = { first: "First machine", front: "Front", worker: "Worker node" };
/** @type {Record<string, string>} */
const TONES = { up: "hit", live: "hit", in_step: "hit", stopped: "local", failed: "error", unreachable: "error", away: "error", cut_off: "error" };

/** @type {View} */
export const nodes = {
  id: "nodes",
  title: "Nodes",
  about: "The other machines, as this one sees them.",
  icon: "M9 3.5h6v5H9zM3 15.5h6v5H3zM15 15.5h6v5h-6zM12 8.5V12M6 15.5V12h12v3.5",
  alarms: ({ cluster }) => (cluster?.state === "cut_off" ? 1 : (cluster?.fronts.filter(({ state }) => state === "away").length ?? 0)),
  open: (context) =>
    keeperPage(({ cluster, pools }, keeper) => {
      const servers = pools.flatMap((pool) => pool.servers);
      if (keeper.nodes || cluster) return [keeper.nodes && machines(context, keeper.nodes, servers), cluster && fronts(cluster)];
      return h("section.card", {}, empty("This machine works alone", "With `[nodes]`, other machines can join to run workers. With `[cluster]`, several fronts share their purges."));
    }),
};

/** @param {string} state */
const stateBadge = (state) => badge(state.replace("_", " "), TONES[state] ?? "miss");

/**
 * @param {Context} context
 * @param {{ own: Machine, machines: Machine[] }} known
 * @param {Server[]} servers
 */
function machines(context, { own, machines: others }, servers) {
  const identity = (/** @type {Machine} */ machine) => {
    const facts = [ROLES[machine.role], machine.address, machine === own && "this one"];
    return [h("b", {}, machine.name), h("div.note", {}, facts.filter(Boolean).join(" · ")), machine.error && h("p.refusal", {}, prose(machine.error))];
  };
  const rows = table(
    [
      { label: "Machine", kind: "wide", cell: identity },
      { label: "State", cell: ({ state }) => stateBadge(state) },
      { label: "Workers", kind: "number", cell: ({ workers }) => workers ?? "–" },
      { label: "Version", kind: "number", cell: ({ version }) => version ?? "–" },
      { label: "Certificate until", kind: "number", cell: ({ expires }) => (expires ? time(expires, "date") : "–") },
      { label: "Actions", kind: "actions", cell: ({ name }) => drain(context, name, servers.filter((server) => server.name.startsWith(`${name}/`))) },
    ],
    [own, ...others],
    ({ name }) => name,
  );
  return card({ title: "Machines", note: others.length ? "Their workers are listed with the pools." : prose("None has joined yet. `forecourt invite` lets one in.") }, rows);
}

/**
 * @param {Context} context
 * @param {string} name
 * @param {Server[]} workers
 */
function drain(context, name, workers) {
  const drained = workers.some(({ state }) => !state.startsWith("drain"));
  const text = `This front will send no new requests to its ${counted(workers.length, "worker")}.`;
  return workers.length > 0 && drainButton(context, { server: name, drained }, { title: `Drain ${name}?`, text });
}

/** @param {Cluster} cluster */
function fronts(cluster) {
  const isCutOff = cluster.state === "cut_off";
  const identity = (/** @type {Front} */ { name, is_self, has_same_secret }) => [
    h("b", {}, name),
    is_self && h("div.note", {}, "This one"),
    !has_same_secret && h("p.refusal", {}, prose("Its `secret_file` differs.")),
  ];
  const rows = table(
    [
      { label: "Front", kind: "wide", cell: identity },
      { label: "State", cell: ({ state }) => (isCutOff ? badge("not known", "local") : stateBadge(state)) },
      { label: "Purges behind", kind: "number", cell: ({ behind }) => (isCutOff ? "–" : whole(behind)) },
      { label: "Last heard", kind: "number", cell: ({ seen_seconds }) => `${span(seen_seconds)} ago` },
      { label: "Version", kind: "number", cell: ({ version }) => version },
    ],
    cluster.fronts,
    ({ name }) => name,
  );
  const troubles = [
    isCutOff && notice("bad", `It cannot be reached: ${cluster.error ?? "no answer"}. Purges apply here, and are sent when it is back.`),
    !cluster.uses_cache && notice("warn", `Other fronts’ purges may be missing, so a copy is used for ${span(cluster.lease_seconds)} only.`),
    cluster.distrusted > 0 && notice("warn", `The cache was dropped ${counted(cluster.distrusted, "time")}, because purges may have been missed.`),
    cluster.views_error && notice("warn", `View counts are not exchanged: ${cluster.views_error}`),
  ].filter(Boolean);
  const note = `Through ${cluster.url} · ${whole(cluster.sent)} sent, ${whole(cluster.received)} received, ${whole(cluster.outbox)} waiting`;
  return card({ title: "Fronts that share purges", note, tools: stateBadge(cluster.state) }, troubles.length > 0 && h("div.failure", {}, troubles), cluster.fronts.length > 0 && rows);
}
