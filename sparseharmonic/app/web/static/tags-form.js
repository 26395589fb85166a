// Selecting a set of tags, in the Label view and in a dialog.

import { getClassNames, resolveClassName } from "./class-names.js";
import { createClassPicker } from "./class-picker.js";
import { openDialog } from "./dialogs.js";
import { addScrollHint, h, renderButton, renderKey, renderName, setChildren, setText } from "./dom.js";
import { compareNames, formatLabel, joinTags, NO_TAGS, splitTags } from "./format.js";
import { resetKeyGuard } from "./input-guard.js";

/** The selected tags. Each value says whether the tag is new. */
class TagSelection extends Map {
  load(label, isNew = false) {
    this.clear();
    for (const name of splitTags(label)) this.set(resolveClassName(name) ?? name, isNew);
  }

  toggle(name) {
    if (!this.delete(name)) this.set(name, !getClassNames().includes(name));
  }

  /** Add a search result. The Enter that picked it may be followed at once by the Enter that saves. */
  select(name, isNew) {
    this.set(name, isNew || this.get(name) === true);
    resetKeyGuard();
  }

  toAnswer() {
    return { label: joinTags(this.keys()), isNew: [...this.values()].includes(true) };
  }
}

/** A new item starts with no tag selected, so a key has the same effect on every item. Enter alone accepts the suggestion. */
export function createTagsForm(onAnswer, onChange) {
  const selectedTags = new TagSelection();
  let suggestion;
  const submitEmpty = () => onAnswer({ label: NO_TAGS });
  const saveText = h("span.name");
  const save = renderButton(".primary", submit, saveText, renderKey("Enter"));
  const saveEmpty = renderButton("", submitEmpty, "No tags", renderKey("-"));

  function submit() {
    if (selectedTags.size) onAnswer(selectedTags.toAnswer());
    else if (suggestion) onAnswer({ label: suggestion });
  }

  function update(item) {
    suggestion = item?.suggestion && joinTags(new Set(splitTags(item.suggestion).map(resolveClassName).filter(Boolean)));
    const fallback = suggestion ? `Accept ${formatLabel(suggestion)}` : "Tick the tags";
    setText(saveText, selectedTags.size ? `Save ${formatLabel(selectedTags.toAnswer().label)}` : fallback);
    save.disabled = !selectedTags.size && !suggestion;
    saveEmpty.disabled = !item;
  }

  return {
    element: h("div.form.inline", {}, saveEmpty, save),
    selectedTags,
    submit,
    submitEmpty,
    update,
    reset: (card) => selectedTags.load(card?.previousAnswer?.label, card?.previousAnswer?.isNew),
    activateClass: (name) => (selectedTags.toggle(name), onChange()),
    selectClass: (name, isNew) => (selectedTags.select(name, isNew), onChange()),
  };
}

export function promptTags(header, currentLabel) {
  return openDialog("Choose the tags", (close) => {
    const selectedTags = new TagSelection();
    const list = h("div.choices.tag-list", { role: "group", "aria-label": "Tags" });
    const cancel = renderButton("", () => close(), "Cancel");
    const save = renderButton(".primary", () => close(selectedTags.toAnswer()));
    const updateSaveText = () => setText(save, selectedTags.size ? "Save" : "Save with no tags");

    function renderToggle(name) {
      const toggle = renderButton(".choice", onToggle, h("span.name", {}, renderName(name)));
      function onToggle() {
        selectedTags.toggle(name);
        toggle.ariaPressed = selectedTags.has(name);
        updateSaveText();
      }
      toggle.ariaPressed = selectedTags.has(name);
      return toggle;
    }

    function renderList() {
      setChildren(list, [...new Set([...selectedTags.keys(), ...getClassNames().sort(compareNames)])].map(renderToggle));
      updateSaveText();
    }

    function onPick(name, isNew) {
      selectedTags.select(name, isNew);
      picker.clear();
      renderList();
      picker.input.focus();
    }

    function onkeydown(event) {
      if (event.defaultPrevented || event.target === cancel) return;
      if (event.key === "Enter") {
        event.preventDefault();
        save.click();
      } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) picker.input.focus();
    }

    const picker = createClassPicker(onPick, { shouldListAll: () => false });
    picker.input.autofocus = true;
    selectedTags.load(currentLabel);
    renderList();
    const hint = h("p.muted.keyboard-hint", {}, "Type to tick a tag. Tab moves through the tags, and Space ticks or unticks one. Enter saves.");
    const answers = h("div.answers", {}, addScrollHint(list), picker.matches);
    return [header, h("div.stack", { onkeydown }, picker.input, answers, hint, h("div.buttons", {}, cancel, save))];
  });
}
