// A search of the catalogue, and one item with those that are like it.
import { call, key, Problem, titlesOf } from "./api.js";
import { $, counted, define, element, fill, note } from "./dom.js";
import { rules } from "./rules.js";
import { address, go, once, redraw, reporting, state } from "./state.js";

const FIRST = 30;
const DULL = /^(0|0\.0|False|https?:.*)$/; // a row has room for four cells, so flags that are off and links give way
const link = (item, title) => element("a", { href: address({ item }), onclick: () => scrollTo(0, 0) }, title);

export async function drawCatalogue(signal) {
  const [text, item] = [state().get("text") ?? "", state().get("item")];
  $("search").text.value = text;
  $("chosen").hidden = true;
  await Promise.all([drawFound(text, signal), item && drawItem(item, signal)]);
}

async function drawFound(text, signal) {
  const { count, items } = await call("search", { text, filter: rules().filter, k: FIRST }, signal);
  $("count").textContent = counted(count, "item") + (count > FIRST ? `, of which the first ${FIRST}` : "");
  const row = ({ item, title, blocked, cells }) => {
    const others = Object.entries(cells).filter(([, cell]) => cell !== title && !DULL.test(cell)).slice(0, 4);
    const facts = [blocked && "blocked", `id ${item}`, ...others.map(([name, cell]) => `${name} ${cell.slice(0, 40)}`)];
    return [link(item, title), note(facts.filter(Boolean).join(" · "))];
  };
  fill("found", items, row, "Nothing matches.");
}

async function drawItem(item, signal) {
  const [entry] = (await call("search", { filter: { item } }, signal)).items;
  if (!entry) throw new Problem(`The catalogue has no item “${item}”.`);
  const similar = (await call("similar", { item, ...rules() }, signal)).items.map((slot) => String(slot.item));
  const title = await titlesOf(similar, signal);
  $("item-title").textContent = entry.title + (entry.blocked ? " (blocked)" : "");
  define("cells", [["id", entry.item], ...Object.entries(entry.cells)]);
  fill("similar", similar, (other) => [link(other, title(other))], "No other item passes the filters.");
  Object.assign($("toggle-block"), {
    hidden: !key("admin"),
    textContent: entry.blocked ? "Unblock" : "Block",
    onclick: once("chosen", () => call(`admin/${entry.blocked ? "unblock" : "block"}`, { items: [item] }).then(redraw)),
  });
  $("chosen").hidden = false;
}

$("search").onsubmit = reporting(() => go({ text: $("search").text.value, item: [] }));
