// The active search for one class or tag. It stays active in other views until the annotator stops it.

import { getStorageKey, state } from "./api.js";
import { resolveClassName } from "./class-names.js";
import { createClassPicker } from "./class-picker.js";
import { openDialog } from "./dialogs.js";
import { $, h, renderButton, renderName } from "./dom.js";
import { formatCount, formatNumber, formatPercent, quoteText, SKIP, splitTags, truncateText } from "./format.js";
import { removeNotice, showNotice } from "./notices.js";

// Numbers of consecutive negative labels at which the wording changes.
const SLOWING_STREAK = 10;
const EXHAUSTED_STREAK = 25;
const MAX_NAME_LENGTH = 30;

const getSearchHash = (name) => (name ? `#label/${encodeURIComponent(name)}` : "#label");

/** Return the classes or tags in `label` that can be searched for. */
export function getSearchableNames(label) {
  if (!label || label === SKIP || state.project.target === "number") return [];
  return (state.project.target === "tags" ? splitTags(label) : [label]).map((name) => resolveClassName(name) ?? name);
}

function promptTag(names) {
  return openDialog("Find more with which tag?", (close) => {
    const { input, matches } = createClassPicker(close, { allowNew: false, shouldListAll: () => false });
    const choices = names.map((name) => renderButton(".choice", () => close(name), h("span.name", {}, renderName(name))));
    return [h("div.choices", {}, choices), input, matches, h("div.buttons", {}, renderButton("", () => close(), "Cancel"))];
  });
}

/** Start a search for one of `names`. If there are several, the annotator chooses. */
export async function startSearch(names) {
  const name = names.length > 1 ? await promptTag(names) : names[0];
  if (name !== undefined) location.hash = getSearchHash(name);
}

function setActiveSearch(name) {
  sessionStorage.setItem(getStorageKey("search"), name);
  $("#label-link").setAttribute("href", getSearchHash(name));
  removeNotice("search");
}

/** Record a navigation, and say what it means for the search. `find` is the name in a Label view's address. */
export function trackSearch(viewName, find = "") {
  const activeName = sessionStorage.getItem(getStorageKey("search")) ?? "";
  const shortName = quoteText(truncateText(activeName, MAX_NAME_LENGTH));
  function stopSearch() {
    setActiveSearch("");
    showNotice(`Stopped finding ${shortName}.`);
  }
  setActiveSearch(viewName === "label" ? find : activeName);
  if (!activeName) return;
  if (viewName !== "label") {
    // In the Check view a persistent notice would take space from the item.
    const options = viewName === "check" ? {} : { key: "search", actions: [renderButton("", stopSearch, "Stop finding")] };
    showNotice(`You are still finding ${shortName}. Label takes you back to it.`, options);
  } else if (!find) stopSearch();
}

/** Describe a search's progress in plain words. */
export function describeSearch({ found, labels_since_positive: streak, most_left: maxRemaining, level }) {
  const lastAnswers = `none in the last ${formatCount(streak, "answer")}`;
  let outlook = found ? "More are likely." : "Keep going.";
  if (streak >= EXHAUSTED_STREAK) outlook = `It is running dry: ${lastAnswers}.`;
  else if (streak >= SLOWING_STREAK) outlook = `They are getting rarer: ${lastAnswers}.`;
  if (maxRemaining === 0) outlook = "";
  const remaining = maxRemaining ? `at most ${formatNumber(maxRemaining)} more` : "no more";
  const bound = maxRemaining !== null && `With ${formatPercent(level)} confidence, there are ${remaining}.`;
  const advice = streak >= EXHAUSTED_STREAK && "Check can show how many are left.";
  return [`Found ${formatNumber(found)}.`, outlook, bound || advice].filter(Boolean).join(" ");
}
