// A combobox of class names, and the dialog that confirms a new class.

import { callApi } from "./api.js";
import { searchClasses } from "./class-names.js";
import { openDialog, promptText } from "./dialogs.js";
import { h, renderButton, renderName, setChildren } from "./dom.js";
import { adaptWording, quoteText } from "./format.js";

const MAX_OPTIONS = 200;
let pickerCount = 0;

/** Prompt for a class name until `endpoint` accepts it. Return the response with `name` added. */
export function promptNewClass(endpoint, value = "") {
  return promptText({
    title: adaptWording("Make a new class"),
    hint: "Everyone on this project will be offered it.",
    label: adaptWording("Name of the class"),
    value,
    submitText: adaptWording("Make class"),
    onSubmit: async (name, options) => ({ name, ...(await callApi(endpoint, { name }, options)) }),
  });
}

/**
 * Create a search input and its list of matches. Enter picks the selected option. The option for a new class is never
 * preselected. `onPick` receives the name and whether it is new; the answer that uses a new name creates the class.
 */
export function createClassPicker(onPick, { allowNew = true, exclude = null, alwaysOpen = false, shouldListAll = () => true } = {}) {
  const id = `classes-${++pickerCount}`;
  const list = h("ul.options", { id, role: "listbox", "aria-label": adaptWording("Classes"), tabindex: -1 });
  const noMatch = h("p.muted.no-match", { role: "status" });
  const matches = h("div.matches", { hidden: true, onmousedown: (event) => event.preventDefault() }, noMatch, list); // Focus stays in the input.
  const input = h("input", {
    role: "combobox",
    placeholder: adaptWording("Search all classes"),
    "aria-label": adaptWording("Search all classes"),
    "aria-controls": id,
    "aria-expanded": "false",
    "aria-autocomplete": "list",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    maxlength: 200,
  });
  let options = [];
  let selectedIndex = -1;

  function selectOption(index) {
    selectedIndex = index;
    [...list.children].forEach((option, optionIndex) => option.setAttribute("aria-selected", optionIndex === index));
    if (index < 0) return input.removeAttribute("aria-activedescendant");
    input.setAttribute("aria-activedescendant", `${id}-${index}`);
    list.children[index].scrollIntoView({ block: "nearest" });
  }

  function renderOption(option, index) {
    const attributes = { id: `${id}-${index}`, role: "option", onclick: () => pickOption(option) };
    if (option.isNew) return h("li.new", attributes, `${adaptWording("New class")} ${quoteText(option.name)}…`);
    return h("li", attributes, renderName(option.name));
  }

  function setOptions(newOptions, hasNoMatch = false) {
    options = newOptions;
    setChildren(list, options.map(renderOption));
    noMatch.textContent = hasNoMatch ? adaptWording("No class is like that.") : "";
    matches.hidden = !options.length && !hasNoMatch;
    input.setAttribute("aria-expanded", !matches.hidden);
    selectOption(input.value.trim() && options.length && !hasNoMatch ? 0 : -1);
  }

  function updateMatches() {
    const query = input.value.trim();
    const names = query || shouldListAll() ? searchClasses(query).filter((name) => name !== exclude) : [];
    const newClass = allowNew && query && !names.includes(query) ? [{ name: query, isNew: true }] : [];
    setOptions([...names.slice(0, MAX_OPTIONS).map((name) => ({ name })), ...newClass], !!query && !names.length);
  }

  function clear() {
    input.value = "";
    setOptions([]);
  }

  async function pickOption({ name, isNew = false }) {
    if (isNew) name = (await promptNewClass("validate_class", name))?.name;
    if (name !== undefined) onPick(name, isNew);
  }

  function onKeyDown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (matches.hidden || (!step && event.key !== "Enter")) return;
    event.preventDefault();
    if (step && options.length) selectOption((Math.max(selectedIndex, step > 0 ? -1 : 0) + step + options.length) % options.length);
    else if (!step && selectedIndex >= 0) pickOption(options[selectedIndex]);
  }

  input.addEventListener("input", updateMatches);
  input.addEventListener("focus", () => matches.hidden && updateMatches());
  input.addEventListener("blur", () => alwaysOpen || input.value.trim() || clear());
  input.addEventListener("keydown", onKeyDown);
  return { input, matches, clear, onKeyDown, isOpen: () => !matches.hidden };
}

/** Prompt for a class in a dialog that starts with `header`. Return { label, isNew }. */
export function promptClass(title, header, options = {}) {
  return openDialog(title, (close) => {
    const { input, matches } = createClassPicker((label, isNew) => close({ label, isNew }), { ...options, alwaysOpen: true });
    input.autofocus = true;
    return [header, input, matches, h("div.buttons", {}, renderButton("", () => close(), "Cancel"))];
  });
}
