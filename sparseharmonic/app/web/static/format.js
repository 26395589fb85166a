// Formatting of numbers and labels. The page is in English, so the decimal mark is always a point.

import { state } from "./api.js";

export const SKIP = "?";
export const NO_TAGS = "none";

export const quoteText = (text) => `“${text}”`;
export const formatNumber = new Intl.NumberFormat("en", { maximumSignificantDigits: 17 }).format;
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction, digits = 0) => `${(100 * fraction).toFixed(digits)}%`;
export const formatProbability = (value) => (value < 0.005 ? "<1%" : formatPercent(value));
export const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;

export function truncateText(text, maxLength) {
  const characters = [...text];
  return characters.length > maxLength ? `${characters.slice(0, maxLength - 1).join("")}…` : text;
}

export const splitTags = (label) => (!label || label === NO_TAGS || label === SKIP ? [] : label.split(";"));
export const joinTags = (names) => [...names].sort().join(";") || NO_TAGS;

/** Format a stored label for display. */
export function formatLabel(label) {
  if (label === SKIP) return "skipped";
  if (state.project.target === "number") return isNaN(label) ? label : formatNumber(label); // An offline answer is not parsed yet.
  return state.project.target === "tags" ? splitTags(label).join(", ") || "no tags" : label;
}

export const quoteLabel = (label) => (label === SKIP ? "the skip" : quoteText(formatLabel(label)));

/** Replace "class" with "tag" in a project of tags. `text` must not contain user input. */
export function adaptWording(text) {
  if (state.project.target !== "tags") return text;
  return text.replace(/\b(c|C)lass(es)?\b/g, (_, initial, plural) => (initial === "C" ? "Tag" : "tag") + (plural ? "s" : ""));
}

/** Format the project's counts, which are those of the report and of the `status` command. */
export function formatCounts() {
  const { labeled_count: labeled, check_count: checked, row_count: total } = state.project;
  return `${formatNumber(labeled)} of ${formatNumber(total)} labelled${checked ? `, ${formatNumber(checked)} checked` : ""}`;
}
