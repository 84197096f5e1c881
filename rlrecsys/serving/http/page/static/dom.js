// Strings only ever become text nodes, so a title cannot become markup.
export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const note = (...children) => element("span", { className: "note" }, ...children);

/** Fill a list with one row for each entry, or with a remark if there are none. */
export function fill(id, entries, row, otherwise) {
  const rows = entries.length ? entries.map(row) : [[note(otherwise)]];
  $(id).replaceChildren(...rows.map((children) => element("li", {}, ...children)));
}

export function define(id, pairs) {
  $(id).replaceChildren(...pairs.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

export const percent = (share, signDisplay = "auto", maximumFractionDigits = 1) =>
  share.toLocaleString("en", { style: "percent", signDisplay, maximumFractionDigits });

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
