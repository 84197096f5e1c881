// The console: it draws the view that the address names.
import { call, key } from "./api.js";
import { drawCatalogue } from "./catalogue.js";
import { $, counted } from "./dom.js";
import { drawModels } from "./models.js";
import { drawChips } from "./rules.js";
import { address, redraw, reporting, start, state } from "./state.js";
import { clearVisitor, drawVisitor, stranger } from "./visitors.js";

const VIEWS = new Map(Object.entries({ visitors: drawVisitor, catalogue: drawCatalogue, models: drawModels }));

async function drawOverview(signal) {
  const overview = await call("overview", undefined, signal);
  const { model, items, users, columns } = overview;
  const choice = $("rules").column;
  $("api-key").hidden = true;
  $("overview").textContent = `${model} · ${counted(items, "item")} · ${counted(users, "known user")}`;
  choice.replaceChildren(...columns.map((name) => new Option(name, name, false, name === choice.value)));
  return overview;
}

for (const kind of ["api", "admin"]) {
  const form = $(`${kind}-key`);
  form.key.value = key(kind);
  form.onsubmit = reporting(() => {
    sessionStorage.setItem(kind, form.key.value.trim());
    return redraw();
  });
}
$("error").onclick = () => $("error").replaceChildren();

start(async (signal) => {
  const view = VIEWS.has(state().get("view")) ? state().get("view") : "visitors";
  if (!state().get("user")) history.replaceState(null, "", address({ user: stranger() }));
  for (const link of document.querySelectorAll("[data-view]")) {
    link.href = address({ view: link.dataset.view });
    link.ariaCurrent = link.dataset.view === view ? "page" : null;
    $(link.dataset.view).hidden = link.dataset.view !== view;
  }
  $("rules").hidden = view === "models";
  drawChips();
  clearVisitor();
  await VIEWS.get(view)(signal, await drawOverview(signal));
});
