// Modal dialogs. Each returns a promise of its result, which is undefined if the dialog is cancelled.

import { h, renderButton, setChildren } from "./dom.js";

export const isDialogOpen = () => document.querySelector("dialog") !== null;

/** Open a dialog. `renderBody` receives the function that closes it with a result, and a signal that is then aborted. */
export function openDialog(title, renderBody) {
  const { promise, resolve } = Promise.withResolvers();
  const controller = new AbortController();
  const id = `dialog-${document.querySelectorAll("dialog").length}`;
  const dialog = h("dialog", { "aria-labelledby": id, onclose: () => close() });
  function close(result) {
    dialog.close();
    dialog.remove();
    controller.abort();
    resolve(result);
  }
  setChildren(dialog, h("h2", { id }, title), renderBody(close, controller.signal));
  document.body.append(dialog);
  dialog.showModal();
  return promise;
}

/**
 * Open a form that stays open until `onSubmit` returns a result other than undefined.
 * `onSubmit` receives the options for `callApi`, so a request is retried for as long as the form is open.
 */
export function openForm({ title, hint, fields, submitText, onSubmit, isCancellable = true }) {
  return openDialog(title, (close, signal) => {
    const message = h("p.message", { role: "alert" });
    const submit = h("button.primary", {}, submitText);
    function showMessage(text, isError = false) {
      message.textContent = text;
      message.classList.toggle("error", isError);
    }
    async function onsubmit(event) {
      event.preventDefault();
      if (submit.ariaDisabled) return;
      submit.ariaDisabled = "true";
      showMessage("");
      try {
        const result = await onSubmit({ signal, onWait: showMessage });
        if (result !== undefined) close(result);
      } catch (error) {
        showMessage(error.message, true);
      }
      submit.ariaDisabled = null;
    }
    const buttons = h("div.buttons", {}, isCancellable && renderButton("", () => close(), "Cancel"), submit);
    return h("form", { onsubmit }, hint && h("p.muted", {}, hint), fields, message, buttons);
  });
}

/** Open a form with one text input, whose value is the first argument of `onSubmit`. */
export function promptText({ label, value = "", onSubmit, ...options }) {
  const input = h("input", { value, required: true, pattern: ".*\\S.*", maxlength: 200, autocomplete: "off", autocapitalize: "off" });
  const fields = h("label.field", {}, label, input);
  return openForm({ ...options, fields, onSubmit: (callOptions) => onSubmit(input.value.trim(), callOptions) });
}
