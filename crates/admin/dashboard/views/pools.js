import { post } from "../api.js";
import { ask, report, toast } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, counted, milliseconds, percent, span, whole } from "../format.js";
import { drainButton, keeperPage } from "../keeper.js";
import { badge, card, empty, notice, prose, table } from "../parts.js";
import { overload } from "./demand.js";

/** @import { Context, WorkerGroup, Pool, Server, View, Worker } from "../types.js" */
/** @typedef {{ name: string, server?: Server, worker?: Worker }} Member What the server and the keeper each know of it. */

const MAX_WEIGHT = 1000;
const REQUESTS_SHOWN = 3;
/** The restarts under way, by pool and worker. They go on while other views are open. */
const restarting = new Set();

/**
 * Whether a server takes requests, or would as a backup.
 * @param {Server} server
 */
export const isUsable = ({ state }) => state === "up" || state === "backup";

/**
 * Whether a server is out of its pool because of failures.
 * @param {Server} server
 */
export const isFailing = ({ state }) => ["down", "unreachable", "ejected"].includes(state);

/** @type {View} */
export const pools = {
  id: "pools",
  title: "Pools",
  about: "The application’s servers and workers. A drain or a weight lasts until Forecourt stops.",
  icon: "M4 4h16v6.5H4zM4 13.5h16V20H4zM7.5 7.2h.1M7.5 16.7h.1",
  alarms: (status) => status.pools.reduce((count, { servers, demand }) => count + Number(demand.overloaded) + (servers.filter(isFailing).length || Number(!servers.some(isUsable))), 0),
  open: (context) =>
    keeperPage((status, keeper) => {
      const names = new Set([...status.pools.map(({ name }) => name), ...keeper.crews.map(({ pool }) => pool)]);
      const cards = [...names].flatMap((name) => {
        const pool = status.pools.find((own) => own.name === name);
        return [poolCard(context, name, pool, keeper.crews.find((group) => group.pool === name)), overload(name, pool?.demand)];
      });
      const crashes = keeper.server_crashes > 0 && notice("warn", `Forecourt’s own server has crashed ${counted(keeper.server_crashes, "time")}. Its log says why.`);
      const none = empty("There is no pool", "The sites serve only files and redirects. A pool is where an application runs.", '[pool.app]\nservers = ["http://127.0.0.1:8080"]');
      return [crashes, ...(cards.length ? cards : [h("section.card", {}, none)])];
    }),
};

/**
 * @param {Context} context
 * @param {string} name
 * @param {Pool | undefined} pool
 * @param {WorkerGroup | undefined} group
 */
function poolCard(context, name, pool, group) {
  const [servers, workers] = [pool?.servers ?? [], group?.workers ?? []];
  /** @type {Member[]} */
  const members = [
    ...workers.map((worker) => ({ name: worker.name, worker, server: servers.find(({ address }) => address === worker.address) })),
    ...servers.filter((server) => workers.every(({ address }) => address !== server.address)).map((server) => ({ name: server.name, server })),
  ];
  const rows = table(
    [
      { label: group ? "Worker" : "Server", kind: "wide", cell: identity },
      { label: "State", cell: state },
      { label: "Working on", kind: "wide", cell: work },
      { label: "Requests", kind: "number", cell: counts },
      ...(group ? [{ label: "Memory", kind: /** @type {const} */ ("number"), cell: (/** @type {Member} */ { worker }) => bytes(worker?.memory ?? null) }] : []),
      { label: "Weight", kind: "number", cell: ({ server }) => (server ? weight(context, name, server) : "–") },
      { label: "Actions", kind: "actions", cell: ({ server, worker }) => [server && drain(context, name, server, servers), worker && restart(context, name, worker.name)] },
    ],
    members,
    ({ name, server, worker }) => `${name} ${worker?.pid ?? server?.address}`,
  );
  const failure = group?.failure && h("div.failure", {}, notice("bad", prose(`A worker cannot start. Its output is in \`${group.log}\`.`)), h("pre", {}, group.failure));
  return card({ key: name, title: name, note: summary(pool, group), tools: group && restart(context, name) }, failure, members.length > 0 && rows);
}

/**
 * @param {Pool | undefined} pool
 * @param {WorkerGroup | undefined} group
 */
function summary(pool, group) {
  const refused = pool ? pool.refusals.queue_full + pool.refusals.queue_timeout + pool.refusals.queue_too_long + pool.refusals.no_server : 0;
  const hasOthers = pool && (!group || pool.servers.some(({ name }) => group.workers.every((worker) => worker.name !== name)));
  const parts = [
    group && `${group.workers.filter(({ state }) => state === "ready").length} of ${counted(group.wanted, "worker")} ready`,
    hasOthers && `${pool.servers.filter(isUsable).length} of ${counted(pool.servers.length, "server")} up`,
    pool && `${whole(pool.queued)} waiting`,
    refused && `${whole(refused)} refused`,
    group?.crashes && `${whole(group.crashes)} crashed`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** @param {Member} member */
function identity({ name, server, worker }) {
  const address = server && labelOf(server) !== name && server.address;
  const note = worker ? `Process ${worker.pid}, up ${span(worker.uptime_seconds)}` : address;
  return [h("b", {}, name), note && h("div.note", {}, note)];
}

/** @param {Member} member */
function state({ server, worker }) {
  const word = (server && (!worker || worker.state === "ready") ? server.state : worker?.state) ?? "";
  const tone = server && isFailing(server) ? "error" : ["up", "ready"].includes(word) ? "hit" : word === "backup" ? "local" : "miss";
  return badge(word, tone);
}

/** @param {Member} member */
function work({ server, worker }) {
  const problem = worker?.details?.state === "database-down" ? "Its database is down" : server?.error;
  const shown = server?.current.slice(0, REQUESTS_SHOWN) ?? [];
  const rest = (server?.active ?? 0) - shown.length;
  return h(
    "div.work",
    {},
    problem && h("div.refusal", {}, problem),
    shown.map(({ request, milliseconds: age }) => h("div.doing", {}, h("span.url", { title: request }, request), h("span.note", {}, milliseconds(age)))),
    rest > 0 && h("div.note", {}, shown.length ? `and ${whole(rest)} more` : counted(rest, "request")),
    !problem && !server?.active && h("span.note", {}, server ? "Idle" : "–"),
  );
}

/** @param {Member} member */
function counts({ server, worker }) {
  const reused = server?.requests && `${percent(Math.max(1 - server.connections / server.requests, 0))} reused`;
  const note = server?.failures ? `${whole(server.failures)} failed` : reused;
  const title = server && `${counted(server.connections, "connection")} made`;
  return [whole(worker?.requests ?? server?.requests ?? 0), note ? h("div.note", { title }, note) : null];
}

/**
 * How the API identifies a server. A worker goes by its name, because its address changes.
 * @param {Server} server
 */
const labelOf = ({ name, address }) => (name.includes(":") ? address : name);

/**
 * @param {Context} context
 * @param {string} pool
 * @param {Server} server
 * @param {Server[]} all
 */
function drain(context, pool, server, all) {
  const order = { pool, server: labelOf(server), drained: !server.state.startsWith("drain") };
  const isLast = isUsable(server) && all.filter(isUsable).length === 1;
  const text = "Until one is enabled again, visitors get stored pages where there are any, and otherwise an error.";
  return server.state !== "leaving" && drainButton(context, order, isLast && { title: `Drain the last server of ${pool}?`, text });
}

/**
 * @param {Context} context
 * @param {string} pool
 * @param {Server} server
 */
function weight(context, pool, server) {
  const label = labelOf(server);
  const onclick = async () => {
    const input = h("input", { name: "weight", type: "number", min: 1, max: MAX_WEIGHT, required: true, value: server.weight });
    const isDone = await ask({
      title: `The weight of ${label}`,
      text: `Requests are shared in proportion to the weights. Its usual one is ${server.usual_weight}.`,
      verb: "Set",
      fields: h("label.field", {}, h("span", {}, "Weight"), input),
      attempt(form) {
        const wanted = Number(form.get("weight"));
        return post("weight", { pool, server: label, weight: wanted === server.usual_weight ? null : wanted });
      },
    });
    if (isDone) toast("good", `${label} has its new weight.`);
    context.reload();
  };
  const usual = server.weight !== server.usual_weight && h("span.note", {}, `was ${server.usual_weight} `);
  return [usual, h("button.small", { "aria-label": `Change the weight of ${label}, now ${server.weight}`, onclick }, server.weight)];
}

/**
 * @param {Context} context
 * @param {string} pool
 * @param {string} [worker]
 */
function restart(context, pool, worker) {
  const [key, what] = [`${pool} ${worker}`, worker ?? `the workers of ${pool}`];
  const onclick = async () => {
    const text = "A worker that takes requests is replaced only once its successor is ready, and finishes what it has open.";
    if (restarting.has(key) || !(await ask({ title: `Restart ${what}?`, text, verb: "Restart" }))) return;
    restarting.add(key);
    context.redraw();
    await report(post("restart", { pool, worker }), `Restarted ${what}.`);
    restarting.delete(key);
    context.reload();
  };
  const text = restarting.has(key) ? "Restarting…" : worker ? "Restart" : "Restart all";
  return h("button.small", { "data-key": "restart", "aria-label": `Restart ${what}`, "aria-disabled": restarting.has(key), onclick }, text);
}
