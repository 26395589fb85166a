// The application shell: the annotator's name, routing, polling, and the save status.

import "./input-guard.js";
import { trackSearch } from "./active-search.js";
import { onUndoKey } from "./answers.js";
import { callApi, countUnsaved, emit, events, restoreOutbox, sleep, state, waitUntilSaved } from "./api.js";
import { showClassesView } from "./classes-view.js";
import { promptText } from "./dialogs.js";
import { $, setText } from "./dom.js";
import { adaptWording, formatCount } from "./format.js";
import { ItemQueue } from "./item-queue.js";
import { showLabelView } from "./label-view.js";
import { showNotice } from "./notices.js";
import { showProgressView } from "./progress-view.js";
import { showReviewView } from "./review-view.js";

const ANNOTATOR_KEY = "sparseharmonic person";
const POLL_INTERVAL_MS = 10000;
const IDLE_TIMEOUT_MS = 10 * 60000;
const VIEWS = new Map([
  ["label", (main, signal, find) => showLabelView(main, signal, queue, { find: find || null })],
  ["check", (main, signal) => showLabelView(main, signal, queue, { check: true })],
  ["review", showReviewView],
  ["classes", showClassesView],
  ["progress", showProgressView],
]);
let viewController = new AbortController();
let lastActivityTime = Date.now();
let isPolling = false;

function showCurrentView() {
  const [requestedName, ...parameters] = location.hash.slice(1).split("/").map(decodeURIComponent);
  const name = VIEWS.has(requestedName) ? requestedName : "label";
  viewController.abort();
  viewController = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash.split("/")[0] === `#${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · ${state.project.name}`;
  }
  trackSearch(name, parameters[0]);
  $("main").focus({ preventScroll: true });
  $("main").scrollTop = 0;
  if (!["label", "check"].includes(name)) document.addEventListener("keydown", onUndoKey, { signal: viewController.signal });
  VIEWS.get(name)($("main"), viewController.signal, ...parameters);
}

function updateSaveStatus() {
  const [count, error] = [countUnsaved(), state.connectionError];
  const unsavedNote = `${formatCount(count, "answer")} ${count === 1 ? "is" : "are"} not saved yet, and kept in this browser.`;
  setText($("#connection-error"), error && count ? `${error} ${unsavedNote}` : error);
  setText($("#save-status"), error ? (count ? `${count} unsaved` : "Not connected") : count ? "Saving…" : "All saved");
  $("#save-status").classList.toggle("error", !!error);
}

async function promptAnnotator() {
  const response = await promptText({
    title: "Who is labelling?",
    hint: "Your name goes with each answer, so that people can be told apart.",
    label: "Your name",
    value: state.annotator,
    submitText: "Start",
    isCancellable: !!state.annotator,
    onSubmit: (annotator, options) => callApi("validate_annotator", { annotator }, options),
  });
  if (response) localStorage.setItem(ANNOTATOR_KEY, (state.annotator = response.annotator));
}

/** Each tab has its own annotator. The one in localStorage is only the default for a new tab. */
function showAnnotator() {
  sessionStorage.setItem(ANNOTATOR_KEY, state.annotator);
  Object.assign($("#annotator"), { textContent: state.annotator, ariaLabel: `${state.annotator}: change who is labelling`, hidden: false });
}

const isIdle = () => Date.now() - lastActivityTime > IDLE_TIMEOUT_MS;

function onActivity() {
  const wasIdle = isIdle();
  lastActivityTime = Date.now();
  if (wasIdle) pollServer();
}

/** Renew the leases and refresh the counts. A hidden or idle page lets its leases expire. */
async function pollServer() {
  if (document.hidden || isIdle()) return;
  emit("poll");
  if (isPolling) return;
  isPolling = true;
  await callApi("overview").catch(() => {}); // The view's own requests report errors.
  isPolling = false;
}

addEventListener("beforeunload", (event) => state.connectionError && countUnsaved() && event.preventDefault());
addEventListener("error", (event) => showNotice(`The page failed: ${event.message}`, { key: "script error", isError: true }));
events.addEventListener("status", updateSaveStatus);

while (!state.project) await callApi("overview").catch((error) => (setText($("#connection-error"), error.message), sleep(1000)));
const queue = new ItemQueue();
setText($("#project"), state.project.name);
if (state.project.target === "number") {
  $("#classes-link").remove();
  VIEWS.delete("classes");
} else setText($("#classes-link"), adaptWording("Classes"));

const restoredCount = restoreOutbox();
if (restoredCount) waitUntilSaved().then(() => showNotice(`Sent ${formatCount(restoredCount, "answer")} that this browser had kept.`));
else if (performance.getEntriesByType("navigation")[0].type !== "navigate") showNotice("You are back where you left off, and every answer is saved.");

state.annotator = sessionStorage.getItem(ANNOTATOR_KEY) ?? localStorage.getItem(ANNOTATOR_KEY) ?? "";
while (!state.annotator) await promptAnnotator();
showAnnotator();
$("#annotator").addEventListener("click", async () => {
  await promptAnnotator();
  showAnnotator();
  showCurrentView();
});

addEventListener("popstate", showCurrentView); // Chromium fires no "hashchange" between addresses whose tokens differ.
for (const name of ["keydown", "pointermove", "pointerdown", "focus"]) addEventListener(name, onActivity);
// A history entry may hold an expired token, which the next response replaces.
for (const name of ["focus", "online", "popstate", "pageshow"]) addEventListener(name, pollServer);
document.addEventListener("visibilitychange", pollServer);
setInterval(pollServer, POLL_INTERVAL_MS);
events.addEventListener("status", () => state.connectionError && pollServer());
showCurrentView();
