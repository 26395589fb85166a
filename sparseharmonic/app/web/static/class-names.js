// Class names: the current ones, the resolution of former ones, and fuzzy search.
// The search runs in the browser, so the results always correspond to the typed text.

import { state } from "./api.js";
import { compareNames } from "./format.js";

const CHARACTERS_PER_EDIT = 4;

export const getClassNames = () => state.project.classes.map(([name]) => name);

/** Return the current name of a class that may have been renamed or merged, or null if it was removed. */
export function resolveClassName(name) {
  const names = getClassNames();
  return [name, new Map(state.project.former_names).get(name)].find((candidate) => names.includes(candidate)) ?? null;
}

const splitWords = (text) => text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "").match(/[\p{L}\p{N}]+/gu) ?? [];

/** Return the smallest edit distance, with transpositions, between `query` and a prefix of `name`. */
function computePrefixDistance(query, name) {
  let [secondLastRow, lastRow] = [null, Array.from({ length: name.length + 1 }, (_, index) => index)];
  for (let i = 0; i < query.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < name.length; j++) {
      const isTransposed = i > 0 && query[i] === name[j - 1] && query[i - 1] === name[j];
      const substitution = lastRow[j] + (query[i] !== name[j]);
      row.push(Math.min(row[j] + 1, lastRow[j + 1] + 1, substitution, isTransposed ? secondLastRow[j - 1] + 1 : Infinity));
    }
    [secondLastRow, lastRow] = [lastRow, row];
  }
  return Math.min(...lastRow);
}

function countTypos(query, name) {
  const distance = computePrefixDistance(query, name);
  return distance * CHARACTERS_PER_EDIT <= query.length ? distance : Infinity;
}

/** Rank a match: 0 is exact, and Infinity is no match. */
function rankMatch(query, name) {
  const [queryWords, nameWords] = [splitWords(query), splitWords(name)];
  const [joinedQuery, joinedName] = [queryWords.join(""), nameWords.join("")];
  if (name === query) return 0;
  if (!joinedQuery) return name.includes(query) ? 1 : Infinity; // Punctuation only, as in the class "+".
  if (joinedName.startsWith(joinedQuery)) return joinedName === joinedQuery ? 1 : 2;
  if (queryWords.every((word) => nameWords.some((nameWord) => nameWord.startsWith(word)))) return 3;
  if (queryWords.every((word) => joinedName.includes(word))) return 4;
  const wordTypos = queryWords.reduce((sum, word) => sum + Math.min(...nameWords.map((nameWord) => countTypos(word, nameWord))), 0);
  return 4 + Math.min(wordTypos, countTypos(joinedQuery, joinedName));
}

/** Return the classes that match a partial, misspelt or former name, best first. */
export function searchClasses(query) {
  const names = getClassNames();
  if (!query) return names.sort(compareNames);
  const matches = [...names.map((name) => [name, name]), ...state.project.former_names]
    .map(([alias, name]) => ({ name, rank: rankMatch(query, alias), length: alias.length }))
    .filter(({ name, rank }) => rank < Infinity && names.includes(name))
    .sort((a, b) => a.rank - b.rank || a.length - b.length);
  return [...new Set(matches.map(({ name }) => name))];
}
