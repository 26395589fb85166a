// Debouncing of clicks and keys. An accidental second press would act on whatever the first one brought up.

import { showNotice } from "./notices.js";

const DOUBLE_CLICK_MS = 600;
const DOUBLE_TAP_MS = 250;
const DOUBLE_KEY_MS = 300;
let lastClickTime = -Infinity;
let lastKeyEvent = null;
const repeatedKeyEvents = new WeakSet();

function stopEvent(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** Accept the next key even if it repeats the last one. */
export function resetKeyGuard() {
  lastKeyEvent = null;
}

/** If `event` repeats the previous key too quickly, stop it, notify the user and return true. */
export function rejectRepeatedKey(event) {
  if (!repeatedKeyEvents.has(event)) return false;
  stopEvent(event);
  showNotice(`A double ${event.key === "Enter" ? "Enter" : "press"} counts once.`);
  return true;
}

function onClick(event) {
  const elapsed = event.timeStamp - lastClickTime;
  const isRepeat = (event.detail > 1 && elapsed < DOUBLE_CLICK_MS) || (event.pointerType === "touch" && elapsed < DOUBLE_TAP_MS);
  if (!isRepeat) lastClickTime = event.timeStamp;
  else if (event.target.closest("button:not(.scroll-hint), [role=option]")) {
    stopEvent(event);
    showNotice("A double click counts once.");
  }
}

function onKeyDown(event) {
  // Safari ends an IME composition before it reports the confirming Enter, which only this key code identifies.
  if (event.isComposing || event.keyCode === 229) return event.stopPropagation();
  if (event.key === "Enter" && event.repeat) return stopEvent(event);
  if (event.key === lastKeyEvent?.key && event.timeStamp - lastKeyEvent.timeStamp < DOUBLE_KEY_MS) repeatedKeyEvents.add(event);
  else lastKeyEvent = event;
  // Other keys may repeat in text, so the view decides.
  if (event.key === "Enter") rejectRepeatedKey(event);
}

addEventListener("click", onClick, { capture: true });
addEventListener("keydown", onKeyDown, { capture: true });
