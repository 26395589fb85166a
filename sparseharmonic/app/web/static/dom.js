// DOM construction. Strings only become text nodes, so user input is never parsed as markup.

import { formatPercent } from "./format.js";

export const $ = (selector) => document.querySelector(selector);

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Create an element from a tag with classes, such as "p.muted". Falsy children are omitted. */
export function h(selector, attributes = {}, ...children) {
  const [tagName, ...classes] = selector.split(".");
  const element = document.createElement(tagName);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flattenChildren(children));
  return element;
}

export const setChildren = (element, ...children) => element.replaceChildren(...flattenChildren(children));

/** Set the text only if it differs, so that a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const renderButton = (classes, onclick, ...children) => h(`button${classes}`, { type: "button", onclick }, children);
export const renderKey = (name) => h("kbd", { "aria-hidden": "true" }, name);
export const renderWaiting = (text) => h("p.waiting", { role: "status" }, text);
export const renderEmpty = (text) => h("p.empty", {}, text);
export const renderError = (error) => h("p.empty.error", { role: "alert" }, error.message);

/** Render a name that prefers to wrap after an underscore or a slash. */
export const renderName = (name) => name.split(/(?<=[_/])/).map((part, index) => [index > 0 && h("wbr"), part]);

export function renderBar(fraction) {
  const fill = h("span");
  fill.style.width = formatPercent(fraction, 1);
  return h("span.bar", { "aria-hidden": "true" }, fill);
}

/** Wrap a scrollable element, and overlay a button while part of its content is below the visible area. */
export function addScrollHint(scroller) {
  const hint = renderButton(".scroll-hint", () => scroller.scrollBy({ top: 0.7 * scroller.clientHeight }), "More ↓");
  Object.assign(hint, { hidden: true, tabIndex: -1, ariaHidden: "true", onmousedown: (event) => event.preventDefault() });
  const update = () => (hint.hidden = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 16);
  scroller.addEventListener("scroll", update);
  new ResizeObserver(update).observe(scroller);
  new MutationObserver(update).observe(scroller, { childList: true, subtree: true });
  return h("div.scroll-frame", {}, scroller, hint);
}
