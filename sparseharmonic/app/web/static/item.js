// Rendering an item: its image, its texts, and the cells of its table row.

import { addToken } from "./api.js";
import { h, renderName } from "./dom.js";
import { quoteText, truncateText } from "./format.js";

const MAX_CELL_LENGTH = 40;
const LONG_TEXT_LENGTH = 400;

const isCell = (text) => text.length <= MAX_CELL_LENGTH && !text.includes("\n");

/** A single column that contains letters is displayed as a text, without its title. */
const isSingleText = ({ shown }) => shown.length === 1 && (!shown[0][1] || /\p{L}/u.test(shown[0][1]));

/** Render an item. In a search result, `segments` splits each text so that odd segments are matches. */
export function renderItem(item) {
  const highlightMatches = (segments) => segments.map((segment, index) => (index % 2 ? h("mark", {}, segment) : segment));
  const columns = item.shown.map(([title, text], index) => ({ title, text, nodes: highlightMatches(item.segments?.[index] ?? [text]) }));
  const hasTitles = !isSingleText(item);
  const { cells = [], texts = [] } = Object.groupBy(columns, ({ text }) => (hasTitles && isCell(text) ? "cells" : text ? "texts" : "empty"));
  const renderCell = ({ title, text, nodes }) => h("div", {}, h("dt", {}, renderName(title)), h("dd", { dir: "auto" }, text ? nodes : "–"));
  const onerror = (event) => event.target.replaceWith(h("p.muted", {}, `The picture ${item.id} could not be loaded.`));
  return h(
    texts.some(({ text }) => text.length > LONG_TEXT_LENGTH) ? "div.content.long-text" : "div.content",
    { "data-id": item.id },
    item.image && h("img", { src: addToken(item.image), alt: `Picture ${item.id}`, onerror }),
    !item.image && !texts.length && h(cells.length ? "p.item-id" : "p.text", {}, `Item ${item.id}`),
    cells.length > 0 && h("dl.cells", {}, cells.map(renderCell)),
    texts.map(({ title, nodes }) => [hasTitles && h("p.title", {}, title), h("p.text", { dir: "auto" }, nodes)]),
  );
}

/** Return the start of the item's first text, or "" if it has only table cells. */
export function getExcerpt(item) {
  return truncateText(item.shown.find(([, text]) => isSingleText(item) || !isCell(text))?.[1] ?? "", MAX_CELL_LENGTH);
}

/** Identify an item in a message. */
export const describeItem = ({ id, excerpt }) => (excerpt ? quoteText(excerpt) : `item ${id}`);
