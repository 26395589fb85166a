// Downloading the export and the report.

import { callApi, events, state, waitUntilSaved } from "./api.js";
import { h, renderButton, setText } from "./dom.js";
import { removeNotice, showNotice } from "./notices.js";

const URL_LIFETIME_MS = 60000;
const ERROR_KEY = "download error";
const activeEndpoints = new Set();

// A new answer may have removed the cause, such as a model without labels.
events.addEventListener("saved", () => removeNotice(ERROR_KEY));

/** Fetch a file and hand it to the browser, whichever view is open by then. */
async function downloadFile(endpoint, fileName, description, fields) {
  if (activeEndpoints.has(endpoint)) return;
  activeEndpoints.add(endpoint);
  removeNotice(ERROR_KEY);
  const key = `download ${endpoint}`;
  const notice = showNotice(`Preparing ${description}…`, { key });
  const onWait = (message) => setText(notice.querySelector("span"), `Preparing ${description}. ${message}`);
  try {
    await waitUntilSaved();
    const href = URL.createObjectURL(await callApi(endpoint, fields, { onWait }));
    h("a", { href, download: `${state.project.name}-${fileName}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME_MS);
  } catch (error) {
    showNotice(`Could not prepare ${description}. ${error.message}`, { key: ERROR_KEY, isError: true });
  }
  removeNotice(key);
  activeEndpoints.delete(endpoint);
}

/** Render the two download buttons. `getExportOptions` returns the fields of the export request. */
export function renderDownloadButtons(getExportOptions = () => ({})) {
  return h(
    "div.buttons",
    {},
    renderButton("", () => downloadFile("export", "labels.csv", "the labels", getExportOptions()), "Download the labels"),
    renderButton("", () => downloadFile("report", "report.html", "the report"), "Download the report"),
  );
}
