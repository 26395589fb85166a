// The Label and Check views, which show one item at a time. They fill the window and do not scroll as a whole,
// so the buttons stay in the same position for every item.

import { describeSearch, getSearchableNames, startSearch } from "./active-search.js";
import { describeNextUndo, isUndoKey, loadUndoStack, undoAnswer } from "./answers.js";
import { callApi, events, state } from "./api.js";
import { getClassNames, resolveClassName } from "./class-names.js";
import { createClassPicker } from "./class-picker.js";
import { isDialogOpen } from "./dialogs.js";
import { addScrollHint, h, renderBar, renderButton, renderEmpty, renderError, renderKey, renderName, renderWaiting, setChildren, setText } from "./dom.js";
import { renderDownloadButtons } from "./downloads.js";
import { adaptWording, formatCounts, formatLabel, formatProbability, quoteLabel, SKIP, splitTags } from "./format.js";
import { createAnswerForm } from "./forms.js";
import { rejectRepeatedKey } from "./input-guard.js";
import { renderItem } from "./item.js";
import { KeyMap } from "./key-map.js";

const BLIND_NOTES = {
  check: "A random sample that measures the error. No suggestion is shown, as it would sway you.",
  recheck: "A second look at a labelled item. Its label is not shown, as it would sway you.",
};

/** Return the buttons' data. The probabilities of classes that were merged since the item was fetched are added. */
function buildChoices(bindings, item, selectedTags) {
  const probabilities = new Map();
  for (const [storedName, probability] of item.likeliest) {
    const name = resolveClassName(storedName);
    probabilities.set(name, (probabilities.get(name) ?? 0) + probability);
  }
  const suggestion = item.likeliest.length && !selectedTags ? resolveClassName(item.likeliest[0][0]) : null;
  const suggestedTags = selectedTags?.size === 0 ? splitTags(item.suggestion).map(resolveClassName) : [];
  const unbound = [...(selectedTags?.keys() ?? [])].filter((name) => !bindings.some((binding) => binding.name === name));
  return [...bindings, ...unbound.map((name) => ({ name }))].map(({ name, key }) => ({
    name,
    key,
    probability: probabilities.get(name),
    isSuggested: name === suggestion,
    isSelected: selectedTags?.has(name),
    isInSuggestion: suggestedTags.includes(name),
  }));
}

function renderAction(text, shortcut, keyName, onClick) {
  const button = renderButton(".quiet", onClick, text, renderKey(keyName));
  button.setAttribute("aria-keyshortcuts", shortcut);
  return button;
}

function renderEnding(goal) {
  const title = goal.met ? "You can stop" : "The goal is out of reach";
  const link = h("a.link", { href: "#progress" }, "See the figures, or change the goal");
  return h("div.ending", {}, h("h2", {}, title), h("p", {}, goal.text), renderDownloadButtons(), link);
}

export function showLabelView(main, signal, queue, { check = false, find = null }) {
  const keyMap = new KeyMap();
  let card; // The displayed card, which receives every answer.
  let choices = [];
  let wasGoalUnmet = false;
  let choicesCacheKey, stageCacheKey;

  const counts = h("p.muted.tally");
  const description = h("p.muted.description");
  const stage = h("div.stage", { "aria-live": "polite" });
  const itemNote = h("p.item-note", { role: "status" });
  const itemPanel = h("section.card.item", { tabindex: -1, "aria-label": "The item" }, itemNote, stage);
  const explanation = h("section.explanation", { "aria-label": "Why", "aria-live": "polite" });
  const choiceList = h("div.choices", { role: "group", "aria-label": adaptWording("Classes") });
  const form = createAnswerForm(answerCard, () => (picker.clear(), update(), itemPanel.focus({ preventScroll: true })));
  const picker = createClassPicker(form.selectClass, { shouldListAll: () => choices.length < getClassNames().length });
  const status = h("p.status", { role: "status" });
  const undoButton = renderAction("Undo", "ArrowLeft", "←", () => undoAnswer());
  const skipButton = renderAction("Skip", "ArrowRight", "→", skipCard);
  const explainButton = renderAction("Why?", "?", "?", () => (explanation.firstChild ? closeExplanation() : showExplanation()));
  const findButton = renderButton(".quiet", () => startSearch(getSearchableNames(loadUndoStack().at(-1)?.label)), "Find more", h("span.wide-only", {}, " like this"));
  const searchControl = find ? h("a.link", { href: "#label", "aria-label": "Stop finding" }, "Stop", h("span.wide-only", {}, " finding")) : !check && form.selectClass && findButton;
  const title = check ? "Check" : find ? `Find ${find}` : "Label";
  const view = h(
    "div.labeling",
    {},
    h("div.heading", {}, h("h1", { title }, title), searchControl, counts),
    description,
    h("div.workspace", {}, addScrollHint(itemPanel), explanation),
    form.selectClass && [h("div.answers", {}, addScrollHint(choiceList), picker.matches), picker.input],
    form.element,
    h("div.actions", {}, undoButton, skipButton, !check && explainButton, status),
  );
  setChildren(main, view);

  function answerCard(answer) {
    if (!signal.aborted) queue.answerCard(card, answer);
  }

  function skipCard() {
    answerCard({ label: SKIP });
  }

  function closeExplanation() {
    setChildren(explanation);
    explainButton.ariaExpanded = "false";
  }

  async function showExplanation() {
    picker.clear();
    explainButton.ariaExpanded = "true";
    const panel = h("div.card", {}, renderWaiting("Looking for the labels behind this suggestion…"));
    setChildren(explanation, addScrollHint(panel));
    try {
      const { items } = await callApi("explain", { id: card.id }, { signal });
      const renderRow = (item) => h("li", {}, addScrollHint(renderItem(item)), h("div.row-footer", {}, h("span.badge", {}, renderName(formatLabel(item.label)))));
      if (items.length) setChildren(panel, h("h2", {}, "The labels that weigh most here"), h("ul.rows", {}, items.map(renderRow)));
      else setChildren(panel, renderEmpty("No label weighs on this item yet. Any suggestion comes from the classes’ names or from imported guesses."));
    } catch (error) {
      setChildren(panel, renderError(error));
    }
  }

  function renderChoice({ name, key, probability, isSuggested, isSelected, isInSuggestion }) {
    const button = renderButton(
      isSuggested ? ".choice.suggested" : ".choice",
      () => form.activateClass(name),
      key && renderKey(key),
      h("span.name", {}, renderName(name)),
      isSuggested && [renderKey("Enter"), h("span.visually-hidden", {}, ", suggested, ")],
      probability !== undefined && [renderBar(probability), h("span.probability", {}, formatProbability(probability))],
    );
    button.ariaPressed = isSelected;
    button.classList.toggle("in-suggestion", isInSuggestion);
    if (key) button.setAttribute("aria-keyshortcuts", isSuggested ? `${key} Enter` : key);
    return button;
  }

  function switchCard(newCard) {
    if (!isDialogOpen() && (card || !document.activeElement?.closest("header"))) itemPanel.focus({ preventScroll: true });
    card = newCard;
    if (card) keyMap.setItem(card.item);
    closeExplanation();
    picker.clear();
    form.reset(card);
    picker.input.disabled = skipButton.disabled = !card;
    explainButton.disabled = card?.item.kind !== "label";
    itemPanel.scrollTop = 0;
  }

  function renderPlaceholder(endedGoal) {
    if (endedGoal) return renderEnding(endedGoal);
    if (queue.isExhausted) return renderEmpty("No item is left. Any that others hold come back here if they stay unanswered.");
    return renderWaiting(state.connectionError ? "Waiting for the server…" : queue.waitMessage || "Choosing an item…");
  }

  function updateStage() {
    const endedGoal = !card && queue.isExhausted && !find && queue.goal?.step === "end" && queue.goal;
    view.classList.toggle("ended", !!endedGoal);
    if (!card) {
      const placeholder = renderPlaceholder(endedGoal);
      if (stageCacheKey !== placeholder.textContent) setChildren(stage, placeholder);
      stageCacheKey = placeholder.textContent;
    } else if (stageCacheKey !== card.element) {
      const suggested = choices.find((choice) => choice.isSuggested);
      setChildren(stage, card.element, suggested && h("p.visually-hidden", {}, `Suggested: ${suggested.name}, ${formatProbability(suggested.probability)}`));
      stageCacheKey = card.element;
    }
    setText(itemNote, card?.isLost ? "This item has been answered or taken elsewhere. Skip it, or add your own answer." : (card?.item.note ?? ""));
  }

  function updateChoices() {
    choices = card ? buildChoices(keyMap.getBindings(), card.item, form.selectedTags) : [];
    form.update(card?.item);
    const hint = getClassNames().length ? "Type any part of a class’s name." : "There are no classes yet. Type a name to make the first.";
    const cacheKey = JSON.stringify([card?.id, choices, hint]);
    if (cacheKey === choicesCacheKey) return;
    choicesCacheKey = cacheKey;
    // The list keeps its height while the next item loads.
    choiceList.style.height = card ? "" : `${choiceList.offsetHeight}px`;
    choiceList.dataset.count = choices.length > 5 ? "many" : choices.length > 3 ? "some" : "few";
    choiceList.style.setProperty("--max-name-length", Math.max(1, ...getClassNames().map((name) => name.length)));
    setChildren(choiceList, choices.map(renderChoice), card && !choices.length && renderEmpty(adaptWording(hint)));
  }

  function getDescription() {
    const { goal, search } = queue;
    let goalText = goal?.text;
    if (goal?.step === "end") goalText = card && goal.met && `You can stop. ${goal.text}`;
    else if (goal && check && goal.step !== "check") goalText = "The goal is not met yet. Checks count, but only Label teaches the model.";
    return [goalText, search && describeSearch(search), BLIND_NOTES[card?.item.kind ?? (check && "check")]].filter(Boolean).join(" ");
  }

  function update() {
    // Checks can always go on, so the end of the goal is shown under Label.
    if (check && wasGoalUnmet && queue.goal?.met) location.hash = "#label";
    wasGoalUnmet = queue.goal?.met === false;
    if (queue.currentCard !== card) switchCard(queue.currentCard);
    updateChoices();
    updateStage();
    setText(status, queue.statusMessage);
    setText(description, getDescription());
    setText(counts, formatCounts());
    undoButton.title = describeNextUndo();
    const latestLabel = loadUndoStack().at(-1)?.label;
    findButton.disabled = !getSearchableNames(latestLabel).length;
    findButton.title = findButton.disabled ? "Label an example first" : `Like your last answer, ${quoteLabel(latestLabel)}`;
  }

  /** Return the handler of a key that answers the item, if it is one. */
  function getAnswerHandler({ key, shiftKey }) {
    const choice = choices.find((candidate) => (key === "Enter" ? candidate.isSuggested : candidate.key === key));
    // On a narrow screen the explanation hides the buttons.
    if (choice) return choiceList.offsetParent ? () => form.activateClass(choice.name) : closeExplanation;
    if (key === "Enter") return form.submit;
    if (key === "-") return form.submitEmpty;
    if (key === "ArrowRight" && !shiftKey) return skipCard;
  }

  function focusInput() {
    if (form.selectClass && !choiceList.offsetParent) closeExplanation();
    (form.input ?? picker.input).focus();
  }

  /** Whether the number has been typed, rather than restored by an undo and left as it was. */
  const isEditingText = () => form.input.value && !(form.input.value === card?.previousAnswer?.label && form.input.selectionEnd > form.input.selectionStart);

  // Keys act on what is visible: the list of matches if it is open, wherever the focus is, and otherwise the buttons.
  function onKeyDown(event) {
    const { key, target } = event;
    if (isDialogOpen() || event.altKey || event.defaultPrevented) return;
    let handler;
    if (key === "Escape") handler = () => (picker.clear(), closeExplanation(), itemPanel.focus());
    else if (target === picker.input) handler = key === "Enter" && !picker.isOpen() && form.selectedTags?.size && form.submit;
    else if (target === form.input && isEditingText() && key !== "Enter") return; // The arrow keys move the caret.
    else if (event.ctrlKey || event.metaKey) handler = isUndoKey(event) && (() => undoAnswer());
    else if (["Enter", " "].includes(key) && target.closest("a, button")) return;
    else if (picker.isOpen()) return key.length === 1 || key === "Backspace" ? focusInput() : picker.onKeyDown(event);
    else if (isUndoKey(event)) handler = () => undoAnswer();
    else if (key === "?") handler = () => explainButton.click();
    else if (key === "/") handler = focusInput;
    else if ((handler = getAnswerHandler(event))) {
      if (!event.repeat && rejectRepeatedKey(event)) return;
    } else if (/^\S$/u.test(key)) return focusInput(); // The character is then typed into the input.
    if (!handler) return;
    event.preventDefault();
    if (!event.repeat) handler();
  }

  document.addEventListener("keydown", onKeyDown, { signal });
  events.addEventListener("project", update, { signal });
  events.addEventListener("status", update, { signal });
  queue.open({ annotator: state.annotator, check, find }, update, signal);
}
