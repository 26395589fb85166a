// The Review view: lists of items that can be answered in place. A row shows the label that the export will have,
// and changes only after the server has responded.

import { getSearchableNames, startSearch } from "./active-search.js";
import { describeNextUndo, submitAnswer, undoAnswer } from "./answers.js";
import { callApi, countUnsaved, createSerialTask, events, state, waitUntilSaved } from "./api.js";
import { getClassNames, resolveClassName } from "./class-names.js";
import { isDialogOpen } from "./dialogs.js";
import { addScrollHint, h, renderButton, renderEmpty, renderError, renderKey, renderName, renderWaiting, setChildren, setText } from "./dom.js";
import { adaptWording, compareNames, formatCount, formatLabel, formatNumber, formatProbability, quoteText, SKIP } from "./format.js";
import { promptAnswer } from "./forms.js";
import { getExcerpt, renderItem } from "./item.js";
import { showNotice } from "./notices.js";
import { getCompetingLabels, getRoundWarning, summarizeAnswer } from "./row-state.js";

const PAGE_SIZE = 30;
const MAX_ROWS = 1000;

const getSettleOffers = (row) => getCompetingLabels(row).map((label) => ["Settle as", label]);

// Each key is the name of the list in the address, and of its endpoint. `getOffers` returns [verb, label] pairs.
const LISTS = {
  doubtful: {
    title: "Doubtful",
    description: "The answers that the others speak against most, the most doubtful first. Further down, more and more are right. What you choose here replaces everyone’s.",
    emptyText: "No answer looks doubtful.",
    moreText: "Show the next most doubtful",
    settle: true,
    getRemark: (item) => `The other labels suggest ${formatLabel(item.suggestion)}`,
    getOffers: (item) => [["Keep", item.label], ["Label as", item.suggestion]],
  },
  disputed: {
    title: "Disagreements",
    description: "Items that people answered differently. What you choose here replaces everyone’s answers.",
    emptyText: "Nobody disagrees.",
    settle: true,
    getOffers: (item) => getSettleOffers(item.row_state),
  },
  history: {
    title: "My answers",
    description: "The items that you answered, the latest first, each with the label that counts.",
    emptyText: "You have not answered anything yet.",
  },
  inferred: {
    title: "Browse",
    description: "The items that the model gives a class, the least sure first.",
    emptyText: "The model gives no unlabelled item this class.",
    getRemark: (item, name) => `${formatProbability(item.confidence)} likely to ${state.project.target === "tags" ? "have" : "be"} ${quoteText(name)}`,
    getOffers: (item) => [["Label as", item.suggestion]],
  },
  search: {
    title: "Search",
    description: "Know an example of a rare class? Find it by its words or its id, and label it.",
    emptyText: "No item holds all of those words.",
    getRemark: (item) => `id ${item.id}`,
  },
};

/** Render who answered what, unless the only answer is this annotator's and is the label. */
function renderVotes({ answers, overruled, label }) {
  if (answers.every(([name, answer]) => answer === label && [state.annotator, ""].includes(name))) return [];
  return answers.map(([name, answer]) => {
    const text = `${name || "no name"}: ${formatLabel(answer)}`;
    return overruled.includes(name) ? [h("s", {}, text), " (overruled)"] : text;
  });
}

/** One item of a list. It follows every request about that item, including an undo of an answer from another view. */
class ReviewRow {
  #item;
  #list;
  #query;
  #state;
  #footer = h("div.row-footer");
  #requests = []; // The answers given in this row, latest last.
  #isBusy = false;
  #isChanged = false; // Whether the list's remark and offers are outdated.

  constructor(item, list, query) {
    [this.#item, this.#list, this.#query, this.#state] = [item, list, query, item.row_state];
    this.element = h("li", { tabindex: -1 }, addScrollHint(renderItem(item)), this.#footer);
    this.#render();
  }

  onSent() {
    this.#isBusy = true;
    this.#render("Saving…");
  }

  onResponse({ name, request, of, response }) {
    this.#isBusy = false;
    if (!response) return this.#render("Not saved");
    this.#state = response.row_state;
    this.#requests = name === "undo" ? this.#requests.filter((other) => other !== of) : [...this.#requests, request];
    this.#isChanged = JSON.stringify(this.#state.answers) !== JSON.stringify(this.#item.row_state.answers) || this.#requests.length > 0;
    const { status, dispute } = summarizeAnswer(this.#state, state.annotator);
    this.#render(name === "undo" ? (response.undone ? "Taken back" : "") : (dispute ?? status));
  }

  /** Apply a change made by someone else. */
  setState(rowState) {
    if (this.#isBusy || JSON.stringify(rowState) === JSON.stringify(this.#state)) return;
    [this.#state, this.#isChanged] = [rowState, true];
    this.#render();
  }

  #submit(answer, settle) {
    const item = this.#item;
    submitAnswer({ ...answer, id: item.id, excerpt: getExcerpt(item), settle: !!(settle || this.#list.settle), asOf: this.#state.latest_change });
  }

  async #promptAnswer() {
    const answer = await promptAnswer(addScrollHint(renderItem(this.#item)), this.#state.label ?? this.#item.suggestion);
    if (answer) this.#submit(answer);
  }

  #render(message = "") {
    const { label, is_tied: isTied, is_in_sample: isInSample, is_checked: isChecked } = this.#state;
    const isDisputed = isTied || (this.#requests.length > 0 && summarizeAnswer(this.#state, state.annotator).dispute);
    const offers = isDisputed ? getSettleOffers(this.#state) : this.#isChanged ? [] : (this.#list.getOffers?.(this.#item) ?? []);
    const sampleRemark = isInSample && (isChecked ? "A check" : "Drawn as a check, so your answer will measure the error and not teach the model");
    const listRemarks = this.#isChanged ? [] : [this.#list.getRemark?.(this.#item, this.#query), sampleRemark];
    const remarks = [...listRemarks, ...renderVotes(this.#state)].filter(Boolean);
    const searchableNames = isInSample ? [] : getSearchableNames(label);
    const buttons = [
      ...offers.map(([verb, offer]) => renderButton("", () => this.#submit({ label: offer }, isDisputed), `${verb} `, renderName(formatLabel(offer)))),
      this.#requests.length > 0 && renderButton("", () => undoAnswer(this.#requests.at(-1)), "Undo"),
      searchableNames.length > 0 && renderButton("", () => startSearch(searchableNames), "Find more like this"),
      renderButton("", () => this.#promptAnswer(), (label && label !== SKIP) || isTied ? "Change…" : offers.length ? "Other…" : "Label…"),
    ].filter(Boolean);
    for (const button of buttons) button.disabled = this.#isBusy;
    if (this.#footer.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    setChildren(
      this.#footer,
      isTied ? h("span.badge.error", {}, "Tied: no label") : label && h("span.badge", {}, renderName(formatLabel(label))),
      h("span.muted.remark", {}, remarks.map((remark, index) => [index > 0 && " · ", remark])),
      h(isDisputed ? "span.row-status.error" : "span.row-status", { role: "status" }, message),
      h("div.buttons", {}, buttons),
    );
  }
}

function scrollToFirstMatch(element) {
  const [content, mark] = [element.querySelector(".content"), element.querySelector("mark")];
  if (mark && mark.offsetTop + mark.offsetHeight > content.clientHeight) content.scrollTop = mark.offsetTop - content.clientHeight / 2;
}

export function showReviewView(main, signal, listName, query = "") {
  if (!Object.hasOwn(LISTS, listName)) listName = "doubtful";
  const list = LISTS[listName];
  const results = h("div");
  const rowsById = new Map();
  const serializeRenames = () => JSON.stringify(state.project.former_names);
  let loadedRenames; // The renames and merges as of the latest load.
  let loadController = new AbortController();

  function loadList() {
    const summary = h("p.muted.match-count", { role: "status" });
    const rows = h("ul.rows.card", { hidden: true });
    const footer = h("div.list-footer");
    const options = { signal: loadController.signal, onWait: (text) => footer.textContent === text || setChildren(footer, renderWaiting(text)) };
    let loadedCount = 0;

    async function loadPage() {
      options.onWait(listName === "search" ? "Searching…" : "Loading…");
      try {
        await waitUntilSaved();
        const count = Math.min(loadedCount + PAGE_SIZE, MAX_ROWS);
        const { items, match_count: matchCount } = await callApi(listName, { count, query }, options);
        loadedCount = count;
        const isFirstPage = !rowsById.size;
        const newItems = items.filter((item) => !rowsById.has(item.id));
        for (const item of newItems) rowsById.set(item.id, new ReviewRow(item, list, query));
        const elements = newItems.map((item) => rowsById.get(item.id).element);
        rows.append(...elements);
        rows.hidden = !rowsById.size;
        if (!isFirstPage) elements[0]?.focus();
        elements.forEach(scrollToFirstMatch);
        if (matchCount) setText(summary, `${formatCount(matchCount, "item")} found${matchCount > items.length ? `, the best ${formatNumber(items.length)} shown` : ""}`);
        const hasMore = count < MAX_ROWS && (matchCount === undefined ? items.length === count : matchCount > count);
        setChildren(footer, !rowsById.size && renderEmpty(adaptWording(list.emptyText)), hasMore && renderButton("", loadPage, list.moreText ?? "Show more"));
      } catch (error) {
        setChildren(footer, renderError(error), renderButton("", loadPage, "Try again"));
      }
    }

    setChildren(results, summary, rows, footer);
    loadPage();
  }

  function reloadList() {
    loadController.abort();
    loadController = new AbortController();
    loadedRenames = serializeRenames();
    rowsById.clear();
    if (listName === "inferred") {
      const names = getClassNames().sort(compareNames);
      const name = query ? resolveClassName(query) : names[0];
      setChildren(queryInput, !name && h("option", { value: "" }, adaptWording("Choose a class")), names.map((value) => h("option", { value }, value)));
      queryInput.value = name ?? "";
      if (!name) return setChildren(results, renderEmpty(query ? `${adaptWording("There is no class")} ${quoteText(query)}.` : adaptWording("There are no classes yet.")));
      query = name;
    }
    if (queryInput) history.replaceState(null, "", `#review/${listName}/${encodeURIComponent(query)}`);
    if (!queryInput || query.trim()) loadList();
    else setChildren(results);
  }

  function onSubmit(event) {
    event.preventDefault();
    query = queryInput.value;
    reloadList();
  }

  const refreshRows = createSerialTask(async () => {
    await waitUntilSaved();
    const ids = [...rowsById.keys()].slice(-MAX_ROWS);
    if (!ids.length) return;
    const { row_states: rowStates } = await callApi("row_states", { ids });
    ids.forEach((id, index) => rowsById.get(id)?.setState(rowStates[index]));
  });

  function onResponse(event) {
    if (!rowsById.has(event.detail.id)) return;
    event.preventDefault();
    rowsById.get(event.detail.id).onResponse(event.detail);
    if (event.type === "rejected") refreshRows();
  }

  function onProjectChange() {
    undoButton.title = describeNextUndo();
    setText(description, `${adaptWording(list.description)} ${getRoundWarning("Labelling an item of your own choice")}`);
    if (loadedRenames === serializeRenames() || countUnsaved() || isDialogOpen()) return;
    showNotice(adaptWording("Classes were renamed or merged, so the list has been renewed."));
    reloadList();
  }

  const queryInput =
    listName === "search"
      ? h("input", { type: "search", value: query, maxlength: 200, "aria-label": "Words to find", placeholder: "Words to find" })
      : listName === "inferred" && h("select", { "aria-label": adaptWording("Class"), onchange: onSubmit });
  const queryButton = listName === "search" ? h("button.primary", {}, "Search") : renderButton("", () => queryInput.value && startSearch([queryInput.value]), "Find more");
  const undoButton = renderButton(".quiet", () => undoAnswer(), "Undo last answer ", renderKey("←"));
  const description = h("p.muted.description");
  const renderTab = ([name, { title }]) => h("a", { href: `#review/${name}`, "aria-current": name === listName && "page" }, title);
  const tabs = Object.entries(LISTS).filter(([name]) => name !== "inferred" || state.project.target !== "number");
  setChildren(
    main,
    h("div.heading", {}, h("h1", {}, "Review"), undoButton),
    h("nav.tabs", { "aria-label": "Lists" }, tabs.map(renderTab)),
    description,
    queryInput && h("form.inline", { onsubmit: onSubmit }, queryInput, queryButton),
    results,
  );
  if (listName === "search") queryInput.focus();
  for (const name of ["saved", "rejected"]) events.addEventListener(name, onResponse, { signal });
  events.addEventListener("sent", ({ detail }) => rowsById.get(detail.id)?.onSent(), { signal });
  events.addEventListener("project", onProjectChange, { signal });
  events.addEventListener("poll", refreshRows, { signal });
  signal.addEventListener("abort", () => loadController.abort());
  reloadList();
  onProjectChange();
}
