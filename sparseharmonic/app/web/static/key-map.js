// The mapping of digit keys to classes. Up to ten classes each keep one key for the lifetime of the tab.
// With more classes, the keys map to each item's most probable classes.

import { getStorageKey } from "./api.js";
import { getClassNames, resolveClassName } from "./class-names.js";
import { quoteText } from "./format.js";
import { showNotice } from "./notices.js";

const KEYS = [..."1234567890"];

/** Resolve each slot's class through renames. The slot of a class that was merged into another slot's becomes null. */
function resolveSlots(slots) {
  const names = slots.map(resolveClassName);
  return names.map((name, index) => (index === (slots.includes(name) ? slots : names).indexOf(name) ? name : null));
}

export class KeyMap {
  #storageKey = getStorageKey("keys");
  #slots; // For each key, the name that its class had when it was assigned.
  #displayedNames; // The resolved slots when they were last displayed.
  #isDynamic; // Whether there are more classes than keys.
  #topClasses = [];

  constructor() {
    const emptySlots = KEYS.map(() => null);
    [this.#slots, this.#displayedNames, this.#isDynamic] = JSON.parse(sessionStorage.getItem(this.#storageKey)) ?? [emptySlots, emptySlots, null];
  }

  /** Switch to a new item. Only this method reassigns a key from one class to another. */
  setItem(item) {
    const isDynamic = getClassNames().length > KEYS.length;
    if (this.#isDynamic === !isDynamic) {
      const reason = isDynamic ? "more than ten classes, so no class keeps its key" : "at most ten classes, so each keeps its key";
      showNotice(`The keys have changed. There are now ${reason}.`, { key: "key map" });
    }
    this.#isDynamic = isDynamic;
    this.#topClasses = item.likeliest.map(([name]) => name);
    if (!isDynamic) this.#assignKeys(true);
    this.#save();
  }

  /** Return { name, key } for each class that has a key for the current item. */
  getBindings() {
    if (!this.#isDynamic) this.#assignKeys(false);
    const names = resolveSlots(this.#isDynamic ? this.#topClasses : this.#slots);
    if (!this.#isDynamic) this.#reportChanges(names);
    return names.map((name, index) => ({ name, key: KEYS[index] })).filter(({ name }) => name !== null);
  }

  #assignKeys(canReuseSlots) {
    const classNames = getClassNames();
    const areDigits = classNames.every((name) => KEYS.includes(name));
    const assigned = resolveSlots(this.#slots);
    for (const name of classNames.filter((className) => !assigned.includes(className))) {
      const freeSlots = [areDigits ? KEYS.indexOf(name) : -1, ...KEYS.keys()].filter((index) => assigned[index] === null);
      const slot = freeSlots.find((index) => this.#slots[index] === null) ?? (canReuseSlots ? freeSlots[0] : undefined);
      if (slot !== undefined) this.#slots[slot] = assigned[slot] = name;
    }
  }

  #reportChanges(names) {
    const describeChange = (old, index) => `Key ${KEYS[index]} was ${quoteText(old)} and is now ${names[index] ? quoteText(names[index]) : "unused"}.`;
    const changes = this.#displayedNames.flatMap((old, index) => (old === null || old === names[index] ? [] : describeChange(old, index)));
    if (changes.length) showNotice(`The classes have changed. ${changes.join(" ")}`);
    this.#displayedNames = names;
    this.#save();
  }

  #save() {
    sessionStorage.setItem(this.#storageKey, JSON.stringify([this.#slots, this.#displayedNames, this.#isDynamic]));
  }
}
