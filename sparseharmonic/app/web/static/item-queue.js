// The items leased by this tab: the displayed one, and those prefetched behind it.

import { submitAnswer } from "./answers.js";
import { callApi, createSerialTask, emit, events, getStorageKey, state, waitUntilSaved } from "./api.js";
import { formatLabel, SKIP } from "./format.js";
import { getExcerpt, renderItem } from "./item.js";
import { showNotice } from "./notices.js";
import { summarizeAnswer } from "./row-state.js";

const QUEUE_LENGTH = 3;
const MAX_CACHED_CARDS = 100;

/** Attach an item to a card. The element is built at once, so that an image is decoded before it is displayed. */
function attachItem(card, item) {
  card.item = item;
  if (card.element && (!item.image || card.element.querySelector("img"))) return card;
  card.element = renderItem(item);
  card.element.querySelector("img")?.decode().catch(() => {}); // The image's error handler displays a failure.
  return card;
}

export class ItemQueue {
  /** Why no item is displayed yet, if that is known. */
  waitMessage = "";
  /** Whether the server has no item to hand out. */
  isExhausted = false;
  /** The result of the latest answer or undo. */
  statusMessage = "";
  /** The progress of the project's goal and of the active search, or null. */
  goal = null;
  search = null;

  #storageKey = getStorageKey("queue");
  #mode; // { annotator, check, find }: the arguments with which the cards were leased.
  // A card has an `id`, then an `item` and an `element`. It `isLost` once the lease has ended.
  // One that an undo or a rejection brought back has its `previousAnswer`.
  #cards;
  #answeredCards = new Map();
  #pendingRequest = null; // The request that `statusMessage` will describe.
  #pendingRelease = null;
  #onChange = null;
  #isValidated = false; // Whether the leases were renewed since the view was opened.
  #wasFetchEmpty = false;

  constructor() {
    const { mode = {}, ids = [] } = JSON.parse(sessionStorage.getItem(this.#storageKey)) ?? {};
    [this.#mode, this.#cards] = [mode, ids.map((id) => ({ id }))];
    events.addEventListener("sent", ({ detail }) => this.#onSent(detail));
    events.addEventListener("saved", ({ detail }) => this.#onSaved(detail));
    events.addEventListener("rejected", ({ detail }) => detail.request === this.#pendingRequest && this.#setStatus("Not saved"));
    events.addEventListener("undo", ({ detail }) => this.#restoreCard(detail, 0));
    events.addEventListener("requeue", ({ detail }) => this.#restoreCard(detail, this.currentCard ? 1 : 0));
  }

  get currentCard() {
    return this.#isValidated && this.#cards[0]?.item ? this.#cards[0] : null;
  }

  /** Display the items of `mode` until `signal` is aborted. The leases of another mode are released. */
  open(mode, onChange, signal) {
    if (JSON.stringify(mode) !== JSON.stringify(this.#mode)) {
      this.#releaseCards(this.#cards, this.#mode);
      [this.#mode, this.search, this.statusMessage] = [mode, null, ""];
    }
    [this.#onChange, this.#isValidated, this.goal] = [onChange, false, null];
    this.#resetExhaustion();
    signal.addEventListener("abort", () => (this.#onChange = null));
    events.addEventListener("poll", this.#renewLeases, { signal });
    this.#renewLeases();
    onChange();
  }

  answerCard(card, answer) {
    if (!card || card !== this.currentCard) return;
    this.#cards.shift();
    this.#resetExhaustion();
    // A skip could only overwrite this annotator's answer from another tab.
    if (card.isLost && answer.label === SKIP) this.#setStatus("Passed over");
    else {
      this.#answeredCards.set(card.id, card);
      if (this.#answeredCards.size > MAX_CACHED_CARDS) this.#answeredCards.delete(this.#answeredCards.keys().next().value);
      submitAnswer({ ...answer, id: card.id, excerpt: getExcerpt(card.item), isFromQueue: true });
    }
    this.#fetchItems();
  }

  #resetExhaustion() {
    [this.isExhausted, this.#wasFetchEmpty, this.waitMessage] = [false, false, ""];
  }

  #restoreCard(answer, index) {
    if (answer.isFromQueue) {
      const { item, element } = this.#answeredCards.get(answer.id) ?? {};
      this.#cards = this.#cards.filter((card, cardIndex) => cardIndex < index || card.id !== answer.id);
      this.#cards.splice(index, 0, { id: answer.id, item, element, previousAnswer: answer });
    }
    this.#renewLeases();
    this.#notifyChange();
  }

  #releaseCards(cards, { annotator }) {
    if (!cards.length) return;
    this.#cards = this.#cards.filter((card) => !cards.includes(card));
    const release = () => callApi("release", { ids: cards.map((card) => card.id), annotator });
    // After a failure the leases expire by themselves.
    this.#pendingRelease = Promise.all([this.#pendingRelease, waitUntilSaved().then(release).catch(() => {})]);
  }

  #setStatus(message, pendingRequest = null) {
    [this.statusMessage, this.#pendingRequest] = [message, pendingRequest];
    this.#notifyChange();
  }

  #onSent({ name, request }) {
    if (this.#onChange) this.#setStatus(name === "undo" ? "Undoing…" : "Saving…", request);
    else this.#setStatus("");
  }

  #onSaved({ name, request, label, annotator, response }) {
    if (request !== this.#pendingRequest) return;
    if (name === "undo") return this.#setStatus(response.undone ? "Taken back" : "");
    // The row of a skipped check or second look may have a label, which must stay hidden.
    if (label === SKIP) return this.#setStatus("Skipped");
    const { ownLabel, status } = summarizeAnswer(response.row_state, annotator);
    this.#setStatus(ownLabel ? `${status}: ${formatLabel(ownLabel)}` : status);
  }

  #notifyChange() {
    sessionStorage.setItem(this.#storageKey, JSON.stringify({ mode: this.#mode, ids: this.#cards.map((card) => card.id) }));
    this.#onChange?.();
  }

  /** Create a serial task that runs while a view is open, after the server has received all answers and releases. */
  #createTask(run) {
    return createSerialTask(async () => {
      await this.#pendingRelease;
      await waitUntilSaved();
      if (this.#onChange) await run(this.#mode).catch((error) => (this.waitMessage = error.message));
      this.#notifyChange();
    });
  }

  #renewLeases = this.#createTask(async (mode) => {
    const cards = [...this.#cards];
    const { items } = await callApi("renew", { ids: cards.map((card) => card.id) });
    if (mode !== this.#mode) return;
    const leased = new Map(items.map((item) => [item.id, item]));
    const [firstCard, currentCard] = [this.#cards[0], this.currentCard];
    for (const card of cards) {
      card.isLost = !leased.has(card.id);
      if (!card.isLost) attachItem(card, card === currentCard ? card.item : leased.get(card.id));
    }
    this.#cards = this.#cards.filter((card) => card === currentCard || !card.isLost);
    if (firstCard && firstCard !== this.#cards[0] && !firstCard.previousAnswer) {
      showNotice("Your last item has gone to someone else, or has been answered. Here is the next.");
    }
    this.#isValidated = true;
    this.#fetchItems();
  });

  #fetchItems = this.#createTask(async (mode) => {
    const count = QUEUE_LENGTH - this.#cards.length;
    if (count > 0) {
      const onWait = (message) => ((this.waitMessage = message), this.#onChange?.());
      const { items } = await callApi("next", { count, ...mode }, { onWait });
      const cards = items.filter((item) => !this.#cards.some((card) => card.id === item.id)).map((item) => attachItem({ id: item.id }, item));
      if (mode !== this.#mode) return this.#releaseCards(cards, mode);
      this.#cards.push(...cards);
      [this.waitMessage, this.#wasFetchEmpty] = ["", !items.length];
    }
    this.#fetchProgress();
  });

  #fetchProgress = this.#createTask(async (mode) => {
    const { goal = null, search = null } = mode.find || state.project.has_goal ? await callApi("queue_progress", mode) : {};
    if (mode !== this.#mode) return;
    [this.goal, this.search, this.isExhausted] = [goal, search, this.#wasFetchEmpty];
    emit("goal", goal);
    if (goal?.step === "end" && !mode.check && !mode.find) {
      this.#releaseCards(this.#cards.filter((card) => !card.previousAnswer), mode);
      this.isExhausted = true;
    }
  });
}
