// The Classes view: adding, renaming, merging and removing classes, and undoing those edits.

import { callApi, events, state } from "./api.js";
import { getClassNames } from "./class-names.js";
import { promptClass, promptNewClass } from "./class-picker.js";
import { openForm, promptText } from "./dialogs.js";
import { h, renderButton, renderEmpty, renderName, setChildren, setText } from "./dom.js";
import { adaptWording, compareNames, formatCount, quoteText } from "./format.js";
import { showNotice } from "./notices.js";
import { getRoundWarning } from "./row-state.js";

const EDIT_DESCRIPTIONS = {
  add: (name) => `${adaptWording("the new class")} ${quoteText(name)}`,
  remove: (name) => `the removal of ${quoteText(name)}`,
  rename: (name, target) => `the renaming of ${quoteText(name)} to ${quoteText(target)}`,
  merge: (name, target) => `the merger of ${quoteText(name)} into ${quoteText(target)}`,
};

/** Return the annotator's edits that have not been undone, from any tab, latest first. */
function getOwnEdits() {
  const describeEdits = (edits) => edits.map(([action, ...names]) => EDIT_DESCRIPTIONS[action](...names)).join(", ");
  const ownEdits = state.project.class_edits.filter(([annotator]) => annotator === state.annotator);
  return ownEdits.map(([, change, edits]) => ({ change, description: describeEdits(edits) })).reverse();
}

const countLabels = (name) => new Map(state.project.classes).get(name) ?? 0;

/** Render a label count that `updateCounts` keeps current. */
const renderCount = (selector, name) => h(selector, { "data-count-of": name }, formatCount(countLabels(name), "label"));

function updateCounts() {
  const counts = new Map(state.project.classes);
  for (const element of document.querySelectorAll("[data-count-of]")) setText(element, formatCount(counts.get(element.dataset.countOf) ?? 0, "label"));
}

export function showClassesView(main, signal) {
  const table = h("div");
  const editList = h("div");
  const warning = h("p.muted.description");
  let renderedNames, renderedEdits;

  function reportResult(response, message, unchangedMessage = "Nothing changed.") {
    if (!response) return;
    showNotice(response.changed ? message : unchangedMessage);
    main.focus({ preventScroll: true });
  }

  async function undoEdit({ change, description }) {
    const onSubmit = (options) => callApi("undo_edit", { change }, options);
    reportResult(await openForm({ title: `Undo ${description}?`, submitText: "Undo", onSubmit }), `Took back ${description}.`);
  }

  async function addClass() {
    const response = await promptNewClass("add_class");
    const name = quoteText(response?.name);
    reportResult(response, `${adaptWording("Made the class")} ${name}.`, `${adaptWording("There is a class")} ${name} already.`);
  }

  async function renameClass(name) {
    const response = await promptText({
      title: `Rename ${quoteText(name)}`,
      hint: ["Files of answers that use the old name will still be understood. ", state.project.has_texts && getRoundWarning("A new name")],
      label: "New name",
      value: name,
      submitText: "Rename",
      onSubmit: (target, options) => callApi("rename_class", { name, target }, options),
    });
    reportResult(response, `Renamed ${quoteText(name)}.`);
  }

  async function mergeClass(name) {
    const target = (await promptClass(`Merge ${quoteText(name)} into…`, null, { allowNew: false, exclude: name }))?.label;
    if (target === undefined) return;
    refreshProject();
    const response = await openForm({
      title: `Merge ${quoteText(name)} into ${quoteText(target)}?`,
      hint: ["Its ", renderCount("span", name), ` will count for ${quoteText(target)}. You can undo this. `, getRoundWarning("A merger")],
      submitText: "Merge",
      onSubmit: (options) => callApi("merge_class", { name, target }, options),
    });
    reportResult(response, `Merged ${quoteText(name)} into ${quoteText(target)}.`);
  }

  async function removeClass(name) {
    if (countLabels(name)) {
      const hint = ["It has ", renderCount("span", name), adaptWording(", which would be lost. Merge it into another class, or change those answers under Review.")];
      if (await openForm({ title: `${quoteText(name)} is in use`, hint, submitText: "Merge…", onSubmit: () => true })) mergeClass(name);
      return;
    }
    const response = await openForm({
      title: `Remove ${quoteText(name)}?`,
      hint: ["Nobody will be offered it any more. You can undo this. ", state.project.has_texts && getRoundWarning("A removal")],
      submitText: "Remove",
      onSubmit: (options) => callApi("remove_class", { name }, options),
    });
    reportResult(response, `Removed ${quoteText(name)}.`);
  }

  function renderRow(name, _, names) {
    const renderAction = (verb, onClick) => h("button.quiet", { "aria-label": `${verb} ${name}`, onclick: () => onClick(name) }, verb);
    return h(
      "li",
      {},
      h("a.name", { href: `#review/inferred/${encodeURIComponent(name)}` }, renderName(name)),
      renderCount("span.muted", name),
      h("div.row-actions", {}, renderAction("Rename", renameClass), names.length > 1 && renderAction("Merge", mergeClass), renderAction("Remove", removeClass)),
    );
  }

  function renderEdits([latest, ...earlier]) {
    const renderEdit = (edit, text) => h("div.edit", {}, h("span.muted", {}, text), renderButton("", () => undoEdit(edit), "Undo…"));
    const earlierEdits = earlier.map((edit) => renderEdit(edit, edit.description[0].toUpperCase() + edit.description.slice(1)));
    return [
      latest && renderEdit(latest, `Your latest edit is ${latest.description}.`),
      earlier.length > 0 && h("details.earlier-edits", {}, h("summary", {}, formatCount(earlier.length, "earlier edit")), earlierEdits),
    ];
  }

  function update() {
    const edits = getOwnEdits();
    if (JSON.stringify(edits) !== renderedEdits) setChildren(editList, renderEdits(edits));
    renderedEdits = JSON.stringify(edits);
    setText(warning, getRoundWarning(state.project.has_texts ? "The model reads these names. Any edit here" : "A merger"));
    // The table is rebuilt only when the names change, so that new counts do not move the focus.
    const names = getClassNames().sort(compareNames);
    if (JSON.stringify(names) !== renderedNames) {
      setChildren(table, names.length ? h("ul.classes.card", {}, names.map(renderRow)) : renderEmpty(adaptWording("There are no classes yet.")));
    }
    renderedNames = JSON.stringify(names);
    updateCounts();
  }

  function refreshProject() {
    callApi("overview", {}, { signal }).catch(() => {}); // The header displays connection errors.
  }

  const heading = h("div.heading", {}, h("h1", {}, adaptWording("Classes")), renderButton(".primary", addClass, adaptWording("New class")));
  setChildren(main, heading, warning, editList, table);
  events.addEventListener("project", update, { signal });
  update();
  refreshProject();
}
