// All that is on show follows from the address, so Reload, Back and a copied link keep it.
import { Problem } from "./api.js";
import { $ } from "./dom.js";

export const state = () => new URLSearchParams(location.hash.slice(1));

/** The present address with these changes. A list repeats its name, and an empty value removes it. */
export function address(changes) {
  const next = state();
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values].flat()) if (value) next.append(name, value);
  }
  return `#${next}`;
}

let draw;
let drawing = new AbortController();

/** Draw the page afresh. Replies to the drawing before are dropped, however late they come. */
export function redraw() {
  drawing.abort();
  drawing = new AbortController();
  return reporting(() => draw(drawing.signal))();
}

export function go(changes) {
  if (address(changes) !== location.hash) history.pushState(null, "", address(changes));
  return redraw();
}

export function start(drawPage) {
  draw = drawPage;
  addEventListener("popstate", redraw);
  redraw();
}

/** A handler whose failure is shown in words. */
export const reporting = (action) => async (event) => {
  event?.preventDefault();
  $("error").textContent = "";
  try {
    await action(event);
  } catch (error) {
    if (error.name === "AbortError") return;
    if (!(error instanceof Problem)) console.error(error);
    $("error").textContent = error instanceof Problem ? error.message : "This page failed. Reload it to go on.";
  }
};

const DOUBLE_CLICK_MS = 500;

// The second click passes through an inert area, and would select a word behind it.
addEventListener("mousedown", (event) => event.detail > 1 && document.querySelector("[inert]") && event.preventDefault());

/** A handler that changes something. Until it is done, and a double click is over, `area` takes no other. */
export const once = (area, action) =>
  reporting(async (event) => {
    if (event.detail > 1 || $(area).inert) return;
    $(area).inert = true;
    const pause = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
    try {
      await action(event);
    } finally {
      pause.then(() => ($(area).inert = false));
    }
  });
