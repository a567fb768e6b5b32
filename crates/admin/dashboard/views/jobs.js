import { h } from "../dom.js";
import { span, whole } from "../format.js";
import { badge, card, empty, figure } from "../parts.js";

/** @import { Queue, View } from "../types.js" */

/** @type {View} */
export const jobs = {
  id: "jobs",
  title: "Jobs",
  about: "Slow requests that run in the background. Those that have ended count until they expire.",
  icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3.5 2",
  open: () => ({
    draw({ queues }) {
      const toml = '[queue.reports]\nconcurrency = 2\n\n[[site.route]]\npath = "/reports/"\njob = "reports"';
      const none = () => empty("There is no queue of jobs", "A route with `job` answers at once, and lets its visitor fetch the result later.", toml);
      return queues.length ? queues.map(queueCard) : h("section.card", {}, none());
    },
  }),
};

/** @param {Queue} queue */
function queueCard({ name, queued, running, done, failed, paused_seconds }) {
  const state = paused_seconds ? badge(`paused for ${span(paused_seconds)}`, "miss") : running + queued ? badge("busy", "stale") : badge("idle", "local");
  const figures = Object.entries({ Queued: queued, Running: running, Done: done, Failed: failed }).map(([label, count]) => figure(label, whole(count)));
  return card({ key: name, title: name, note: paused_seconds > 0 && "The application has asked for a pause.", tools: state }, h("dl.figures", {}, figures));
}
