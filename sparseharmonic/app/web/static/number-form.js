// Entering a number. The server parses the text, and the parsed value is displayed before it is saved.
// Without a connection the text itself is queued, and the server rejects it if it would have needed confirmation.

import { callApi, state, waitUntilDisconnected } from "./api.js";
import { isDialogOpen, openDialog, openForm } from "./dialogs.js";
import { h, renderButton, renderKey, setText } from "./dom.js";
import { formatNumber, SKIP } from "./format.js";

const formatInWords = new Intl.NumberFormat("en", { notation: "compact", compactDisplay: "long", maximumSignificantDigits: 4 }).format;
const formatRange = ([low, high]) => (low === high ? formatNumber(low) : `${formatNumber(low)} to ${formatNumber(high)}`);

/** Words make the magnitude unambiguous to readers who use a decimal comma. */
const describeValue = (label) => formatNumber(label) + (Math.abs(label) >= 1000 ? ` (${formatInWords(label)})` : "");

function describeResponse({ label, alternative }) {
  if (!label) return "Not a number yet";
  return `Reads as ${describeValue(label)}${alternative ? ` or ${describeValue(alternative)}` : ""}`;
}

/** Return the label of a "parse_number" response, after confirmation if it is an outlier or has an alternative. */
export function confirmNumber({ label, alternative, outlier }) {
  if (!alternative && !outlier) return label;
  const reference = outlier?.source === "model" ? "what the model expects for this item" : "the answers so far";
  const explanation = [
    outlier && `This was read as ${describeValue(label)}. That is far from ${reference}: ${formatRange(outlier.range)}. `,
    alternative && "What you typed can be read in two ways, as some people write a comma before the decimals, and others a point.",
  ];
  return openDialog(alternative ? "Which number do you mean?" : `Save ${formatNumber(label)}?`, (close) => {
    const cancel = renderButton(".primary", () => close(), "Change it");
    cancel.autofocus = true;
    const renderOption = (option) => renderButton("", () => close(option), alternative ? `Save ${describeValue(option)}` : "Save it anyway");
    return [h("p", {}, explanation), h("div.buttons", {}, renderOption(label), alternative && renderOption(alternative), cancel)];
  });
}

/** Create an input with a live preview. `getInterval` returns the model's interval for the item, if any. */
function createNumberField(getInterval = () => null) {
  const input = h("input", { inputmode: "decimal", autocomplete: "off", maxlength: 200, "aria-label": "The number", placeholder: "Type a number" });
  const preview = h("p.preview", { role: "status" });
  let parsing = null; // For the current text: { text, bounds, controller, promise }.

  function showPreview(text, isError = false) {
    setText(preview, text);
    preview.classList.toggle("error", isError);
  }

  function parseInput() {
    parsing?.controller.abort();
    parsing = null;
    const text = input.value.trim();
    if (!text) return showPreview("");
    const [bounds, controller] = [{ interval: getInterval(), label_range: state.project.label_range }, new AbortController()];
    const promise = callApi("parse_number", { text, bounds }, { signal: controller.signal, onWait: () => showPreview("") }).catch((error) => ({ error }));
    promise.then((response) => controller.signal.aborted || showPreview(describeResponse(response)));
    parsing = { text, bounds, controller, promise };
  }

  function setValue(text) {
    input.value = text;
    parseInput();
  }

  /** Return the answer, or undefined if the text is invalid, has changed, or was not confirmed. */
  async function readAnswer() {
    if (!parsing) return showPreview("Type a number, such as 3.5.", true);
    const { text, bounds, controller: { signal }, promise } = parsing;
    const response = await Promise.race([promise, waitUntilDisconnected(signal)]);
    if (signal.aborted || input.readOnly) return;
    if (!response) return { label: text, bounds };
    if (response.error) return showPreview(response.error.message, true);
    input.readOnly = true;
    const label = await confirmNumber(response);
    input.readOnly = false;
    if (label) return signal.aborted ? undefined : { label };
    input.focus();
    input.select();
  }

  // A phone's numeric keyboard may have no minus sign.
  function toggleSign() {
    setValue(/^[-−]/.test(input.value) ? input.value.slice(1) : `-${input.value}`);
    input.focus();
  }
  const sign = renderButton("", toggleSign, "±");
  sign.ariaLabel = "Change the sign";
  input.addEventListener("input", parseInput);
  return { input, sign, preview, setValue, readAnswer };
}

export function createNumberForm(onAnswer) {
  let currentItem;
  const { input, sign, preview, setValue, readAnswer } = createNumberField(() => currentItem?.interval);
  const expectation = h("p.muted.expectation");
  const save = renderButton(".primary", submit, "Save", renderKey("Enter"));

  async function submit() {
    const answer = await readAnswer();
    if (answer) onAnswer(answer);
  }

  function update(item) {
    const wasDisabled = input.disabled;
    input.disabled = sign.disabled = save.disabled = !item;
    const range = item?.interval ? ` (${formatRange(item.interval)})` : "";
    setText(expectation, item?.suggestion ? `The model expects about ${formatNumber(item.suggestion)}${range}.` : "");
    if (!wasDisabled || !item || isDialogOpen()) return;
    input.focus({ preventScroll: true });
    input.select();
  }

  function reset(card) {
    const label = card?.previousAnswer?.label;
    currentItem = card?.item;
    setValue(label && label !== SKIP ? label : "");
    input.disabled = true;
  }

  const element = h("div.form", {}, expectation, h("div.inline", {}, sign, input, save), preview);
  return { element, input, submit, update, reset };
}

export function promptNumber(header, currentLabel) {
  const { input, sign, preview, setValue, readAnswer } = createNumberField();
  input.autofocus = true;
  setValue(currentLabel && currentLabel !== SKIP ? formatNumber(currentLabel) : "");
  input.select();
  return openForm({ title: "Give the number", fields: [header, h("div.inline", {}, sign, input), preview], submitText: "Save", onSubmit: readAnswer });
}
