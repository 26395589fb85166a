// Notices. A new notice replaces the one with the same key, so its owner can update or remove it when it becomes stale.

import { $, h } from "./dom.js";

const TRANSIENT_KEY = "transient";
const TRANSIENT_DURATION_MS = 6000;
const noticesByKey = new Map();

export const hasNotice = (key) => noticesByKey.has(key);

export function removeNotice(key) {
  noticesByKey.get(key)?.remove();
  noticesByKey.delete(key);
}

/** Show a notice. Without a `key` it disappears after a few seconds. */
export function showNotice(text, { key = TRANSIENT_KEY, isError = false, actions = [] } = {}) {
  removeNotice(key);
  const dismiss = h("button.quiet", { type: "button", "aria-label": "Dismiss", onclick: () => removeNotice(key) }, "✕");
  const notice = h(isError ? "div.error" : "div", {}, h("p", {}, h("span", {}, text), actions), dismiss);
  if (key === TRANSIENT_KEY) setTimeout(() => notice.remove(), TRANSIENT_DURATION_MS);
  noticesByKey.set(key, notice);
  $("#notice").prepend(notice);
  return notice;
}
