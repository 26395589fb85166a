// The answer form for each type of target.
//
// A form calls `onAnswer({ label, isNew, bounds })` once an answer is complete. It has `reset(card)` for a new card and
// `update(item)` to redraw, and may have an `element`, a text `input`, `submit()` for Enter, `submitEmpty()`, the map
// `selectedTags`, `activateClass(name)` for a class's button or key, and `selectClass(name, isNew)` for a search result.

import { state } from "./api.js";
import { promptClass } from "./class-picker.js";
import { createNumberForm, promptNumber } from "./number-form.js";
import { createTagsForm, promptTags } from "./tags-form.js";

function createClassForm(onAnswer) {
  const selectClass = (label, isNew) => onAnswer({ label, isNew });
  return { activateClass: selectClass, selectClass, reset() {}, update() {} };
}

const FORMS = {
  class: { create: createClassForm, prompt: (header) => promptClass("Choose the class", header) },
  number: { create: createNumberForm, prompt: promptNumber },
  tags: { create: createTagsForm, prompt: promptTags },
};

export const createAnswerForm = (onAnswer, onChange) => FORMS[state.project.target].create(onAnswer, onChange);

/** Prompt for an answer that replaces `label`, in a dialog that starts with `header`. Return it, or undefined. */
export const promptAnswer = (header, label) => FORMS[state.project.target].prompt(header, label);
