// Describing the state of a row after an answer, and the notices about disputes and validation rounds.

import { submitAnswer } from "./answers.js";
import { callApi, createSerialTask, events, state, waitUntilSaved } from "./api.js";
import { renderButton } from "./dom.js";
import { formatLabel, quoteLabel, SKIP } from "./format.js";
import { describeItem } from "./item.js";
import { hasNotice, removeNotice, showNotice } from "./notices.js";

/** Return the answers that count, or would count if they were not outvoted. */
const getActiveAnswers = ({ answers, overruled, is_tied }) => answers.filter(([name, label]) => label !== SKIP && !(is_tied && overruled.includes(name)));

export const getCompetingLabels = (row) => [...new Set(getActiveAnswers(row).map(([, label]) => label))];

/** Return an annotator's `ownLabel`, a short `status`, and a `dispute` sentence if it is not the row's label. */
export function summarizeAnswer(row, annotator) {
  const ownLabel = new Map(row.answers).get(annotator);
  if (ownLabel === undefined) return { status: "Undone" };
  if (ownLabel === SKIP) return { ownLabel, status: "Skipped" };
  if (!row.is_tied && !row.overruled.includes(annotator)) return { ownLabel, status: row.is_checked ? "Saved as a check" : "Saved" };
  const subject = `Your ${quoteLabel(ownLabel)}`;
  if (!row.is_tied) return { ownLabel, status: "Outvoted", dispute: `${subject} is outvoted, so the label is ${quoteLabel(row.label)}.` };
  const others = getActiveAnswers(row).filter(([, label]) => label !== ownLabel);
  const opposition = others.map(([name, label]) => `${quoteLabel(label)} from ${name || "an answer without a name"}`).join(" and ");
  return { ownLabel, status: "Tied", dispute: `${subject} is tied with ${opposition}, so the item has no label.` };
}

/** Return a warning that `action` ends the validation round, or "" if there are no checks. */
export const getRoundWarning = (action) =>
  state.project.check_count ? `${action} could be steered by the checks, so it turns them into labels, and the error then needs a fresh sample.` : "";

let validationRound;
events.addEventListener("project", () => {
  const { validation_round: round, check_count: checkCount } = state.project;
  if (checkCount || round < validationRound) removeNotice("round");
  else if (round > validationRound) {
    showNotice("The checks could have steered the latest change, so they are labels now. The error is unknown until a fresh sample is checked.", { key: "round" });
  }
  validationRound = round;
});
events.addEventListener("goal", ({ detail: goal }) => goal?.met && removeNotice("round"));

const disputes = new Map(); // For each id with a dispute notice: the answer's request, and the row state on display.
const getDisputeKey = (id) => `dispute ${id}`;

/** Show, update or remove the notice about a disputed answer. Return whether there is a dispute. */
function updateDispute(answer, row) {
  const { id, excerpt, annotator, request } = answer;
  const { ownLabel, dispute } = summarizeAnswer(row, annotator);
  if (!dispute) {
    removeNotice(getDisputeKey(id));
    return false;
  }
  const settleAs = (label) => submitAnswer({ id, excerpt, label, settle: true, asOf: row.latest_change, follows: request });
  const actions = [...new Set([ownLabel, ...getCompetingLabels(row)])].map((label) => renderButton("", () => settleAs(label), `Settle as ${formatLabel(label)}`));
  showNotice(`For ${describeItem(answer)}: ${dispute}`, { key: getDisputeKey(id), actions });
  disputes.set(id, { answer, row });
  return true;
}

const refreshDisputes = createSerialTask(async () => {
  await waitUntilSaved();
  const ids = [...disputes.keys()].filter((id) => hasNotice(getDisputeKey(id)));
  if (!ids.length) return;
  const { row_states: rows } = await callApi("row_states", { ids });
  ids.forEach((id, index) => {
    const [{ answer, row: displayed }, row] = [disputes.get(id), rows[index]];
    if (!hasNotice(getDisputeKey(id)) || JSON.stringify(row) === JSON.stringify(displayed)) return;
    if (row.is_tied) return updateDispute(answer, row);
    removeNotice(getDisputeKey(id));
    if (row.label) showNotice(`The label of ${describeItem(answer)} is now ${quoteLabel(row.label)}.`);
  });
});

events.addEventListener("poll", refreshDisputes);
events.addEventListener("sent", ({ detail }) => removeNotice(getDisputeKey(detail.id)));

// The item has left the screen, so these notices name it.
events.addEventListener("unhandled", ({ detail: answer }) => {
  if (answer.name !== "answer" || answer.label === SKIP) return;
  const { row_state: row, replaced_label: replacedLabel } = answer.response;
  if (updateDispute(answer, row)) return;
  if (answer.settle) showNotice(`Settled ${describeItem(answer)} as ${quoteLabel(answer.label)}.`);
  else if (replacedLabel && replacedLabel !== answer.label) {
    showNotice(`For ${describeItem(answer)}, this replaces your earlier answer, ${quoteLabel(replacedLabel)}.`);
  }
});
