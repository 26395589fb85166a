// Submitting and undoing answers. An annotator has one undo stack, shared by all views and tabs of the browser.

import { emit, enqueueRequest, events, getStorageKey, state } from "./api.js";
import { quoteLabel, SKIP } from "./format.js";
import { isDialogOpen } from "./dialogs.js";
import { describeItem } from "./item.js";
import { removeNotice, showNotice } from "./notices.js";

const MAX_UNDO_DEPTH = 100;

// Entries are { id, excerpt, label, isNew, isFromQueue, requests }, latest last.
const getStackKey = (annotator) => getStorageKey(`undo ${annotator}`);
export const loadUndoStack = (annotator = state.annotator) => JSON.parse(localStorage.getItem(getStackKey(annotator))) ?? [];
const saveUndoStack = (stack, annotator = state.annotator) => localStorage.setItem(getStackKey(annotator), JSON.stringify(stack.slice(-MAX_UNDO_DEPTH)));

/** Remove and return the entry that contains `request`. */
function removeEntry(request, annotator) {
  const stack = loadUndoStack(annotator);
  const entry = stack.find(({ requests }) => requests.includes(request));
  saveUndoStack(stack.filter((other) => other !== entry), annotator);
  return entry;
}

/**
 * Queue an answer and return its request key. `asOf` is the row's latest change that the annotator saw.
 * With `bounds`, `label` is the text of a number that the server has yet to parse and validate.
 * An answer that `follows` an earlier request joins that request's entry, so that one undo reverts both.
 */
export function submitAnswer({ id, excerpt, label, bounds, isNew = false, isFromQueue = false, settle = false, asOf, follows }) {
  const previous = follows && removeEntry(follows);
  const request = enqueueRequest("answer", { id, excerpt, label, bounds, new: isNew, settle, as_of: asOf });
  const requests = [...(previous?.requests ?? []), request];
  saveUndoStack([...loadUndoStack(), { id, excerpt, isNew, isFromQueue, ...previous, label, requests }]);
  return request;
}

/** Undo the entry that contains `request`, by default the latest, and emit "undo" with it. */
export function undoAnswer(request = loadUndoStack().at(-1)?.requests[0]) {
  const entry = removeEntry(request);
  if (!entry) return showNotice("There is nothing to undo in this browser. Earlier answers can be changed under Review.");
  const { id, excerpt, label, isFromQueue } = entry;
  for (const of of entry.requests.toReversed()) enqueueRequest("undo", { id, excerpt, label, isFromQueue, of });
  emit("undo", entry);
}

/** Describe what Undo would take back. */
export function describeNextUndo() {
  const entry = loadUndoStack().at(-1);
  return entry ? `Take back ${quoteLabel(entry.label)} for ${describeItem(entry)}` : "";
}

export const isUndoKey = (event) => (event.ctrlKey || event.metaKey ? event.key === "z" : event.key === "ArrowLeft" && !event.shiftKey);

/** Handle the undo keys in a view other than Label and Check, which have more keys. */
export function onUndoKey(event) {
  if (isDialogOpen() || event.altKey || event.repeat || event.target.closest("input, select") || !isUndoKey(event)) return;
  event.preventDefault();
  undoAnswer();
}

events.addEventListener("saved", ({ detail }) => {
  if (detail.name !== "undo" || !detail.label) return;
  const { undone, row_state: row } = detail.response;
  // An item that returns to the queue may be a check or a second look, whose label must stay hidden.
  const remaining = row.label && row.label !== SKIP && !row.is_in_sample && !detail.isFromQueue ? ` Its label is now ${quoteLabel(row.label)}.` : "";
  const subject = `${quoteLabel(detail.label)} for ${describeItem(detail)}`;
  showNotice(undone ? `Took back ${subject}.${remaining}` : `There was nothing to take back: ${subject} had no effect.`);
});

events.addEventListener("sent", ({ detail }) => removeNotice(`rejected ${detail.id}`));

events.addEventListener("rejected", ({ detail }) => {
  showNotice(`Not saved for ${describeItem(detail)}. ${detail.reason}`, { key: `rejected ${detail.id}`, isError: true });
  const entry = removeEntry(detail.request, detail.annotator);
  if (!entry) return;
  const requests = entry.requests.filter((request) => request !== detail.request);
  if (requests.length) saveUndoStack([...loadUndoStack(detail.annotator), { ...entry, requests }], detail.annotator);
  else emit("requeue", entry);
});
