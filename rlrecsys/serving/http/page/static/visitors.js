// One visitor's list beside their history. Unless recording is on, a click is only supposed.
import { call, Problem, titlesOf } from "./api.js";
import { $, element, fill, note, percent } from "./dom.js";
import { rules } from "./rules.js";
import { address, go, once, redraw, reporting, state } from "./state.js";
import { drawTraffic } from "./traffic.js";

const form = $("pick");
const recording = () => $("recording").checked;
export const stranger = () => `try-${Math.random().toString(36).slice(2, 10)}`;
const trialClicks = () => (recording() ? [] : state().getAll("click"));
let shown = {};

export async function drawVisitor(signal, { pages }) {
  const [user, page, clicks] = [state().get("user"), state().get("page") ?? pages[0], trialClicks()];
  form.page.parentElement.hidden = !pages.length;
  form.page.replaceChildren(...pages.map((name) => new Option(name, name, false, name === page)));

  const request = { user, page, ...rules() };
  const preview = await call("preview", { ...request, clicks, explain: !recording() }, signal);
  const reply = recording() ? await call("recommend", { ...request, explain: true }, signal) : preview;
  const named = reply.items.flatMap((slot) => [slot.item, slot.because ?? [], slot.masked ?? []].flat());
  const title = await titlesOf([...named, ...preview.history.map((event) => event.item)], signal);

  const before = shown.items;
  shown = { user, impression: reply.impression, items: reply.items.map((slot) => slot.item) };
  $("source").textContent = [
    `From ${reply.model}.`,
    reply.fallback && "Nothing is known of this visitor.",
    reply.items.some((slot) => slot.because?.length) && "A percentage is a past click's share in raising the item.",
    before && shown.items.some((item) => !before.includes(item)) && "A bar marks what is new in this list.",
  ].filter(Boolean).join(" ");
  $("skip").hidden = !reply.impression;
  fill("list", reply.items, (slot) => slotRow(slot, title, before, preview.history), "No item is left to show.");
  $("list").style.minHeight = "";
  fill("history", preview.history, (event) => eventRow(event, title, clicks), "No clicks yet.");
  reporting(() => drawTraffic(signal))(); // a slow chart holds up no click
}

/** The list on show is taken down first, so that it never stands under another name or other filters. */
export function clearVisitor() {
  const user = state().get("user");
  if (shown.user !== user) $("history").replaceChildren();
  shown = shown.user === user ? { user, items: shown.items } : {};
  $("list").style.minHeight = `${$("list").offsetHeight}px`; // so that the page does not jump
  $("list").replaceChildren();
  $("source").textContent = "";
  $("skip").hidden = true;
  $("whose").textContent = `List for ${user}`;
  form.user.value = user;
  Object.assign($("forget"), { hidden: !trialClicks().length, href: address({ click: [] }) });
  $("mode").textContent = recording()
    ? "Lists and clicks are stored, and the next retraining learns from them."
    : "Click a title to see what would follow. Nothing is stored.";
}

function slotRow(slot, title, before, history) {
  const item = String(slot.item);
  const className = before && !before.includes(slot.item) ? "fresh" : "";
  const onclick = once("visit", () =>
    shown.impression ? report({ item, click: 1 }) : go({ click: [...state().getAll("click"), item] }));
  const why = note(reasons(slot, title, history), itemLink(item, "Details"));
  return [element("button", { className, onclick }, title(item)), why];
}

function reasons({ because, shares, now, later, masked, path }, title, history) {
  const causes = (because ?? []).map((item, place) => `“${title(item)}” (${percent(shares[place], "auto", 0)})`);
  const amount = (value, signDisplay) => value.toLocaleString("en", { maximumSignificantDigits: 2, signDisplay });
  const sentences = [
    causes.length ? `Because of ${new Intl.ListFormat("en").format(causes)}.` : history.length && "No past click raised it.",
    now != null && `Expected reward: ${amount(now)} now${later ? `, ${amount(later, "always")} later` : ""}.`,
    path?.length && `Linked by ${path.join(" → ")}.`,
    masked?.length && `Set aside as noise: ${masked.map(title).join(", ")}.`,
  ];
  return `${sentences.filter(Boolean).join(" ")} `;
}

function eventRow({ item, rejected, time }, title, clicks) {
  const when = time ? new Date(1000 * time).toLocaleString() : "";
  const remark = clicks.includes(item) ? "trial click" : `${rejected ? "rejected " : ""}${when}`;
  return [itemLink(item, title(item)), note(remark)];
}

const itemLink = (item, text) => element("a", { href: address({ view: "catalogue", item }) }, text);
const visit = (user) => go({ user, click: [], page: form.page.value });

async function report(fields) {
  await call("feedback", { impression: shown.impression, ...fields });
  await redraw();
}

async function knownUsers() {
  const users = await call("visitors");
  $("known-users").replaceChildren(...users.map((user) => new Option(user)));
  return users;
}

form.onsubmit = reporting(() => visit(form.user.value));
form.user.onfocus = () => knownUsers().catch(() => {}); // they are only suggestions
form.page.onchange = () => go({ page: form.page.value });
$("recording").onchange = () => go({ click: [] });
$("skip").onclick = once("visit", () => report({}));
$("stranger").onclick = () => visit(stranger());
$("known").onclick = reporting(async () => {
  const users = await knownUsers();
  if (!users.length) throw new Problem("This run holds no users' histories.");
  return visit(users[(users.indexOf(state().get("user")) + 1) % users.length]);
});
