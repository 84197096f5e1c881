// The filters that narrow a visitor's list, a search and similar items.
import { Problem } from "./api.js";
import { $, element } from "./dom.js";
import { go, reporting, state } from "./state.js";

const form = $("rules");
const words = (test) => [...form.test.options].find((option) => option.value === test)?.text;

// Each is kept in the address as "test:column:value", with the column escaped.
function chosen() {
  return state().getAll("rule").flatMap((text) => {
    const [test, column, ...value] = text.split(":");
    if (!words(test) || !column) return [];
    return [{ text, test, column: column.replaceAll("%3A", ":"), value: value.join(":") }];
  });
}

/** As the server takes them. Several values for one column mean any of them. */
export function rules() {
  const [filter, max_per] = [Object.create(null), Object.create(null)];
  for (const { test, column, value } of chosen()) {
    if (test === "cap") max_per[column] = Number(value);
    else if (test === "is") (filter[column] ??= []).push(value);
    else if (test === "not") ((filter[column] ??= {}).not ??= []).push(value);
    else (filter[column] ??= {})[test] = value;
  }
  return { filter, max_per };
}

export function drawChips() {
  const without = (text) => go({ rule: state().getAll("rule").filter((other) => other !== text) });
  const chip = ({ text, test, column, value }) =>
    element("button", { type: "button", title: "Remove", onclick: () => without(text) }, `${column} ${words(test)} ${value} ×`);
  $("chips").replaceChildren(...chosen().map(chip));
}

form.onsubmit = reporting(() => {
  const [column, test, value] = [form.column.value, form.test.value, form.value.value.trim()];
  if (test === "cap" && !/^[1-9]\d*$/.test(value)) throw new Problem("Give the most repeats as a whole number.");
  // A column has either a list of values or bounds.
  const clashes = (other) =>
    other.column === column && ![other.test, test].includes("cap") && (other.test === "is") !== (test === "is");
  const kept = chosen().filter((other) => !clashes(other));
  form.value.value = "";
  return go({ rule: [...kept.map((each) => each.text), `${test}:${column.replaceAll(":", "%3A")}:${value}`] });
});
