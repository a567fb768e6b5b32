// What the views of pools and of nodes share: the keeper's report, and draining.

import { get, post } from "./api.js";
import { ask, report } from "./dialog.js";
import { h } from "./dom.js";

/** @import { Child, Context, Keeper, Page, Status } from "./types.js" */

/**
 * A page that loads the keeper's report every two seconds, and draws itself from that.
 * @param {(status: Status, keeper: Keeper) => Child} draw
 * @returns {Page}
 */
export function keeperPage(draw) {
  /** @type {Keeper} */
  let keeper;
  return {
    every: 2,
    async load() {
      keeper = await get("keeper");
    },
    draw: (status) => draw(status, keeper),
  };
}

/**
 * A button that drains or enables a server.
 * @param {Context} context
 * @param {{ pool?: string, server: string, drained: boolean }} order
 * @param {{ title: string, text: string } | false} warning To be confirmed before a drain.
 */
export function drainButton(context, order, warning) {
  const { server, drained } = order;
  const verb = drained ? "Drain" : "Enable";
  const onclick = async () => {
    if (drained && warning && !(await ask({ ...warning, verb }))) return;
    await report(post("drain", order), drained ? `${server} gets no new requests.` : `${server} takes requests again.`);
    context.reload();
  };
  return h("button.small", { "data-key": "drain", "aria-label": `${verb} ${server}`, onclick }, verb);
}
