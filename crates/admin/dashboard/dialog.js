// Dialogs that confirm a change, and the short messages that report its result.

import { explainError } from "./api.js";
import { h } from "./dom.js";
import { notice, prose } from "./parts.js";

/** @import { Child } from "./types.js" */

const TOAST_MS = 5000;
export const toasts = h("div.toasts", { role: "status" });

/**
 * Shows a message. A success disappears by itself, and a failure stays until it is dismissed.
 * @param {"good" | "bad"} tone
 * @param {string} text
 */
export function toast(tone, text) {
  const dismiss = () => shown.remove();
  const shown = notice(tone, prose(text), tone === "bad" && h("button.small", { onclick: dismiss }, "Dismiss"));
  toasts.append(shown);
  [...toasts.children].slice(0, -3).forEach((old) => old.remove());
  if (tone === "good") setTimeout(dismiss, TOAST_MS);
}

/**
 * Waits for a change, and shows either `done` or the error.
 * @param {Promise<unknown>} change
 * @param {string} done
 */
export function report(change, done) {
  return change.then(
    () => toast("good", done),
    (error) => toast("bad", explainError(error)),
  );
}

/**
 * Opens a dialog, and resolves to whether the user confirmed. If `attempt` fails, the dialog stays open and shows why.
 * @param {{ title: string, text: Child, verb: string, fields?: Child, attempt?: (form: FormData) => Promise<unknown> }} question
 * @returns {Promise<boolean>}
 */
export function ask({ title, text, verb, fields, attempt }) {
  const refusal = h("p.refusal", { role: "alert" });
  const onsubmit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    try {
      await attempt?.(new FormData(form));
      dialog.close("done");
    } catch (error) {
      refusal.replaceChildren(...prose(explainError(error)));
    }
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h("div.tools", {}, cancel, h("button.primary", {}, verb));
  const form = /** @type {HTMLFormElement} */ (
    h("form", { onsubmit }, h("h2", { id: "question" }, title), h("p", {}, text), fields, refusal, buttons)
  );
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-labelledby": "question" }, form));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((closed) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      closed(dialog.returnValue === "done");
    });
  });
}
