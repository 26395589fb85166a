// The Progress view: the project's status, the recommended next step, and the downloads.

import { callApi, emit, events, state, waitUntilSaved } from "./api.js";
import { h, renderBar, renderButton, renderError, renderName, renderWaiting, setChildren } from "./dom.js";
import { renderDownloadButtons } from "./downloads.js";
import { adaptWording, compareNames, formatCount, formatCounts, formatNumber, formatPercent } from "./format.js";
import { removeNotice, showNotice } from "./notices.js";
import { confirmNumber } from "./number-form.js";

const MAX_BARS = 12;
const STEPS = {
  goal: { title: "Say your goal" },
  label: { title: "Go on", buttonText: "Label", hash: "label" },
  settle: { title: "Settle the ties", buttonText: "Disagreements", hash: "review/disputed" },
  stop: { title: "You can stop" },
  short: { title: "The goal is out of reach" },
};

const renderPanel = (classes, title, ...children) => h(`section.card.panel${classes}`, {}, h("h2", {}, title), children);
const renderNote = (...children) => h("p.muted", {}, children);
const renderFigure = (text) => h("p.figure", {}, text);

function renderBarChart(title, counts) {
  const sorted = counts.toSorted((a, b) => b[1] - a[1] || compareNames(a[0], b[0]));
  const maxCount = sorted[0]?.[1] || 1;
  const renderRow = ([name, count]) => h("tr", {}, h("th", { scope: "row" }, renderName(name)), h("td", {}, renderBar(count / maxCount)), h("td", {}, formatNumber(count)));
  function renderTable(rows) {
    const table = h("table.counts", { "aria-label": title }, rows.map(renderRow));
    table.style.setProperty("--max-name-length", Math.max(...sorted.map(([name]) => name.length)));
    return table;
  }
  const rest = sorted.slice(MAX_BARS);
  return [renderTable(sorted.slice(0, MAX_BARS)), rest.length > 0 && h("details", {}, h("summary", {}, `${formatNumber(rest.length)} more`), renderTable(rest))];
}

/** Render the goal's form. `onSaved` is called once the server has stored a change. */
function renderGoalForm(goal, onSaved) {
  const { target, tolerance } = state.project;
  const percentInput = h("input.short", { type: "number", value: goal ? Number((100 * goal.max_error).toPrecision(6)) : 10, min: 0.01, max: 99, step: "any", required: true });
  const toleranceInput = target === "number" && h("input.medium", { inputmode: "decimal", value: tolerance && formatNumber(tolerance), maxlength: 200, required: true });

  /** `toleranceText` is falsy if the tolerance stays as it is. */
  async function saveGoal(maxError, toleranceText) {
    try {
      const label = toleranceText && (await confirmNumber(await callApi("parse_number", { text: toleranceText })));
      if (toleranceText && !label) return;
      await callApi("set_goal", { max_error: maxError, tolerance: label ? Number(label) : null });
      removeNotice("goal");
      onSaved();
    } catch (error) {
      showNotice(`The goal was not set. ${error.message}`, { key: "goal", isError: true });
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    saveGoal(Number((percentInput.value / 100).toPrecision(6)), toleranceInput.value !== toleranceInput.defaultValue && toleranceInput.value);
  }

  return h(
    "form.buttons",
    { onsubmit },
    h("label", {}, "At most ", percentInput, "% of the labels wrong"),
    toleranceInput && h("label", {}, "A number is wrong if it is off by more than ", toleranceInput),
    h(goal ? "button" : "button.primary", {}, goal ? "Change the goal" : "Set the goal"),
    goal && renderButton(".quiet", () => saveGoal(null), "Remove the goal"),
  );
}

function renderMeasurement(measured) {
  const { target, tolerance } = state.project;
  if (target === "number" && !tolerance) return [renderFigure("Not yet"), renderNote("It needs a goal, which says how far off a number may be.")];
  if (!measured) return [renderFigure("Not yet"), renderNote("Answers under ", h("a.link", { href: "#check" }, "Check"), " measure how many labels of the export are wrong.")];
  const upperBound = formatPercent(Math.ceil(measured.high * 1000 - 1e-6) / 1000, 1); // Rounded up, so the bound still holds.
  return [
    renderFigure(measured.error === null ? `At most ${upperBound}` : formatPercent(measured.error, 1)),
    h("p", {}, `Between ${formatPercent(measured.low, 1)} and ${upperBound}, with ${formatPercent(measured.level)} confidence.`),
    renderNote(`The share of wrong labels in the export, from ${formatCount(measured.checked, "random check")}.`),
    measured.notes.map((note) => renderNote(note)),
  ];
}

function renderSuggestionAccuracy(suggestions) {
  if (!suggestions) return [renderFigure("Not yet"), renderNote("No item has been labelled after a suggestion.")];
  const note = "The latest items under Label. They are chosen for being hard, so the rest should fare better.";
  return [renderFigure(`${suggestions.right} of ${suggestions.latest}`), renderNote(note)];
}

function renderAnnotatorPanel({ labels, shared, agreement, tied }) {
  const title = "Items answered, by person";
  const summary = shared > 0 && `People agree ${formatPercent(agreement)} of the time, on the ${formatCount(shared, "item")} that several labelled. `;
  const link = tied > 0 && h("a.link", { href: "#review/disputed" }, `Settle ${formatCount(tied, "tie")}`);
  return renderPanel(".wide", title, renderBarChart(title, Object.entries(labels)), summary && renderNote(summary, link));
}

function renderResultsPanel(certifyCheckbox) {
  const showCheckbox = h("input", { type: "checkbox" });
  const options = h(
    "div.buttons",
    {},
    h("label", {}, showCheckbox, state.project.has_texts ? " Add the texts" : " Add the columns that are shown"),
    h("label", {}, certifyCheckbox, " Mark the items that are certified for the goal"),
  );
  const buttons = renderDownloadButtons(() => ({ show: showCheckbox.checked, certify: certifyCheckbox.checked }));
  return renderPanel(".wide", "Results", renderNote("A label for every item as CSV, and a one-page report to hand on."), options, buttons);
}

export function showProgressView(main, signal) {
  events.addEventListener("undo", () => loadProgress(main, signal), { signal });
  loadProgress(main, signal);
}

async function loadProgress(main, signal) {
  const counts = h("p.muted.tally");
  const [metrics, classes, annotators] = Array.from({ length: 3 }, () => h("div.contents"));
  const certifyCheckbox = h("input", { type: "checkbox", disabled: true });
  const reloadView = () => signal.aborted || loadProgress(main, signal);
  setChildren(main, h("div.heading", {}, h("h1", {}, "Progress"), counts), h("div.panels", {}, metrics, classes, annotators, renderResultsPanel(certifyCheckbox)));

  function updateCounts() {
    const { skipped_count: skipped, tied_count: tied, classes: classCounts } = state.project;
    const title = adaptWording("Labels by class");
    setChildren(counts, formatCounts(), skipped > 0 && `, ${formatNumber(skipped)} skipped`, tied > 0 && `, ${formatNumber(tied)} tied`);
    setChildren(classes, classCounts.length > 0 && renderPanel(".wide", title, renderBarChart(title, classCounts)));
  }

  const onWait = (text) => metrics.textContent === text || setChildren(metrics, h("div.card.panel.wide", {}, renderWaiting(text)));
  updateCounts();
  onWait("Working out the error…");
  try {
    await waitUntilSaved();
    const { status, recommendation } = await callApi("progress", {}, { onWait, signal });
    const { title, buttonText, hash } = STEPS[recommendation.step];
    const stepButton = buttonText && h("div.buttons", {}, renderButton(".primary", () => (location.hash = hash), buttonText));
    setChildren(
      metrics,
      renderPanel(".wide.recommendation", title, h("p", {}, recommendation.reason), stepButton, renderGoalForm(status.goal, reloadView)),
      renderPanel("", "Measured error", renderMeasurement(status.measured)),
      (state.project.target !== "number" || status.tolerance) && renderPanel("", "Suggestions that were right", renderSuggestionAccuracy(status.suggestions)),
    );
    certifyCheckbox.disabled = !status.goal;
    setChildren(annotators, status.people && Object.keys(status.people.labels).length > 1 && renderAnnotatorPanel(status.people));
    updateCounts();
    emit("goal", status.goal);
  } catch (error) {
    setChildren(metrics, h("div.card.panel.wide", {}, renderError(error), h("div.buttons", {}, renderButton("", reloadView, "Try again"))));
  }
}
