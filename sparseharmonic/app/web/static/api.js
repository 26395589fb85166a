// The HTTP client. Answers go through an outbox in localStorage, and leave it only when the server has stored them.
// Each request has an idempotency key, so any tab can safely send it again.

const RETRY_DELAY_MS = 1000;
const SLOW_RESPONSE_MS = 5000; // The server responds within about a second, if only with a "waiting" message.
const TIMEOUT_MS = 20000;
const TOKEN_KEY = "sparseharmonic token";

/** State shared by all views. Changes are emitted on `events`. */
export const state = { project: null, annotator: "", connectionError: "" };
export const events = new EventTarget();
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail, cancelable: true }));

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const getStorageKey = (name) => `sparseharmonic ${state.project.key} ${name}`;

// crypto.randomUUID is unavailable outside secure contexts, such as another host without TLS.
const createRequestKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// The latest valid token is stored for tabs and history entries that predate a server restart.
let token = new URLSearchParams(location.search).get("token") ?? "";
export const addToken = (path) => `${path}?${new URLSearchParams({ token })}`;

function storeToken() {
  localStorage.setItem(TOKEN_KEY, token);
  if (location.search !== addToken("")) history.replaceState(null, "", addToken("") + location.hash);
}

/** The server rejected the request, so a retry cannot succeed. */
class ClientError extends Error {}

/** The request did not reach this project's server, or the response was lost. */
class ConnectionError extends Error {}

function setConnectionError(message) {
  if (state.connectionError === message) return;
  state.connectionError = message;
  emit("status");
}

function throwConnectionError(message) {
  setConnectionError(message);
  throw new ConnectionError(message);
}

const toSentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

async function postJson(endpoint, fields) {
  const sentToken = token;
  const controller = new AbortController();
  const timers = [
    setTimeout(() => state.connectionError || setConnectionError("The server is not answering. The page keeps trying."), SLOW_RESPONSE_MS),
    setTimeout(() => controller.abort(), TIMEOUT_MS),
  ];
  let response, body;
  try {
    response = await fetch(addToken(`api/${endpoint}`), {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...fields, project: state.project?.key }),
      signal: controller.signal,
    });
    const isJson = response.headers.get("Content-Type") === "application/json";
    if (!isJson) timers.forEach(clearTimeout); // Downloads have no timeout.
    body = await (isJson ? response.json() : response.ok ? response.blob() : response.text());
  } catch {
    throwConnectionError("The server cannot be reached. The page keeps trying.");
  } finally {
    timers.forEach(clearTimeout);
  }
  if (response.status === 403) {
    token = localStorage.getItem(TOKEN_KEY) ?? token;
    if (token !== sentToken) return postJson(endpoint, fields);
    throwConnectionError("This address no longer works, as after a restart. Open the one that the server printed last.");
  }
  if (response.status === 409) throwConnectionError(body);
  if (sentToken === token) storeToken();
  if (!outbox.length) setConnectionError("");
  if (!response.ok) throw new (response.status < 500 ? ClientError : Error)(toSentence(body || response.statusText));
  if (body.project) {
    // Responses may arrive out of order.
    if (!state.project || body.project.timestamp >= state.project.timestamp) state.project = body.project;
    emit("project");
  }
  return body;
}

/** Repeat a request under one key until it has a result or `signal` is aborted. `onWait` receives the reason for a delay. */
export async function callApi(endpoint, fields = {}, { onWait, signal } = {}) {
  const payload = { annotator: state.annotator, request: createRequestKey(), ...fields };
  for (;;) {
    const body = await postJson(endpoint, payload).catch((error) => {
      if (error instanceof ConnectionError) return { waiting: "Waiting for the server…", retryDelay: RETRY_DELAY_MS };
      throw error;
    });
    signal?.throwIfAborted();
    if (!body.waiting) return body;
    onWait?.(body.waiting);
    if (body.retryDelay) await sleep(body.retryDelay);
    signal?.throwIfAborted();
  }
}

/** Wrap `task` so that runs never overlap. Calls made during a run cause one further run. */
export function createSerialTask(task) {
  let [running, isRequested] = [null, false];
  async function runWhileRequested() {
    try {
      while (isRequested) {
        isRequested = false;
        await task();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    isRequested = true;
    return (running ??= Promise.resolve().then(runWhileRequested));
  };
}

// Entries are { name, order, fields }. Browsers keep them across releases, so the format is stable.
const outbox = [];
const getOutboxKey = (request = "") => getStorageKey(`outbox ${request}`);

export const countUnsaved = () => outbox.length;

/**
 * Queue an "answer" or "undo" request, and return its key. The event "sent" follows at once, then "saved" or "rejected".
 * A listener that displays the result calls preventDefault on "saved"; otherwise "unhandled" follows.
 */
export function enqueueRequest(name, fields) {
  const request = createRequestKey();
  const order = Math.max(Date.now(), (outbox.at(-1)?.order ?? 0) + 1);
  const entry = { name, order, fields: { annotator: state.annotator, ...fields, request } };
  localStorage.setItem(getOutboxKey(request), JSON.stringify(entry));
  outbox.push(entry);
  emit("sent", { name, ...entry.fields });
  emit("status");
  flushOutbox();
  return request;
}

/** Send the requests that an earlier page left unsaved, and return their number. */
export function restoreOutbox() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(getOutboxKey()));
  outbox.push(...keys.map((key) => JSON.parse(localStorage.getItem(key))).sort((a, b) => a.order - b.order));
  emit("status");
  flushOutbox();
  return keys.length;
}

async function waitForStatus(isReached, signal) {
  while (!isReached()) await new Promise((resolve) => events.addEventListener("status", resolve, { once: true, signal }));
}

export const waitUntilSaved = () => waitForStatus(() => !outbox.length);
export const waitUntilDisconnected = (signal) => waitForStatus(() => state.connectionError, signal);

const flushOutbox = createSerialTask(async () => {
  while (outbox.length) {
    const { name, fields } = outbox[0];
    const detail = { name, ...fields };
    try {
      detail.response = await postJson(name, fields);
    } catch (error) {
      if (!(error instanceof ClientError)) {
        if (!(error instanceof ConnectionError)) setConnectionError(`The server could not save. ${error.message} The page keeps trying.`);
        await sleep(RETRY_DELAY_MS);
        continue;
      }
      detail.reason = error.message;
    }
    localStorage.removeItem(getOutboxKey(fields.request));
    outbox.shift();
    state.connectionError = "";
    if (!detail.response) emit("rejected", detail);
    else if (emit("saved", detail)) emit("unhandled", detail);
    emit("status");
  }
});
