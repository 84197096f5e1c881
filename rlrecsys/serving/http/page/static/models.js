// What the admin key opens: the models in service, an A/B test, and blocks.
import { call, key, titlesOf } from "./api.js";
import { plotInterval } from "./charts.js";
import { $, counted, define, element, fill, note, percent } from "./dom.js";
import { go, once, redraw, reporting, state } from "./state.js";

const STANDINGS = { better: "The challenger is ahead", worse: "The challenger is behind", "cannot tell": "Too early to tell" };

/** Ask, if there is a question, and then make the change. */
async function change(action, body, question) {
  if (question && !confirm(question)) return;
  await call(`admin/${action}`, body);
  await redraw();
}

export async function drawModels(signal) {
  const unlock = (open) => ([$("admin").hidden, $("locked").hidden] = [!open, open]);
  if (!key("admin")) return unlock(false);
  const status = await call("admin/status", undefined, signal).catch((error) => {
    if (!signal.aborted) unlock(false);
    throw error;
  });
  drawLineup(status);
  unlock(true);
  await Promise.all([drawBlocks(status.blocked, signal), drawTest(status.lineup, signal)]);
}

function drawLineup({ lineup: { current, challenger, share, earlier, explore }, failure, rules }) {
  const previous = earlier.at(-1);
  define("lineup", [
    ["Current", `${current.model}, for ${percent(1 - share)} of users`],
    challenger && ["Challenger", `${challenger.model}, for ${percent(share)} of users`],
    previous && ["Before", earlier.map((entry) => entry.model).reverse().join(", ")],
    ["Exploration", explore ? `${percent(explore)} of slots` : "off"],
    failure && ["Failed to load", failure],
  ].filter(Boolean));
  $("rollback").hidden = !previous;
  $("rollback").onclick = once("admin", () => change("rollback", {}, `Go back to ${previous.model} for everyone?`));
  const pages = Object.entries(rules).map(([page, own]) => [page === "*" ? "Every page" : page, JSON.stringify(own)]);
  define("stored-rules", pages.length ? pages : [["Every page", "none"]]);
}

async function drawBlocks(blocked, signal) {
  const title = await titlesOf(Object.keys(blocked), signal);
  const row = ([item, reason]) => [
    `${title(item)} `,
    element("button", { onclick: once("admin", () => change("unblock", { items: [item] })) }, "Unblock"),
    note(reason),
  ];
  fill("blocked", Object.entries(blocked), row, "No item is blocked.");
}

async function drawTest({ challenger }, signal) {
  const days = ($("unit").days.value = state().get("days") ?? "");
  for (const id of ["interval", "unit", "promote", "end-split"]) $(id).hidden = !challenger;
  $("standing").textContent = challenger ? "Counting…" : "None is running.";
  $("grounds").textContent = "";
  if (!challenger) return;
  const { gate, lists, run } = await call(`admin/ab-test?days=${Number(days)}`, undefined, signal);
  const gain = gate.share;
  const [mean, low, high] = [gain?.mean, gain?.low, gain?.high].map((end) => end != null && percent(end, "exceptZero"));
  $("standing").textContent = STANDINGS[gate.verdict] + (low ? `: ${mean} (95% interval ${low} to ${high})` : "");
  const served = Object.entries(lists).map(([model, count]) => `${counted(count, "list")} from ${model}`);
  $("grounds").textContent = `${gate.reason} So far: ${served.join(", and ")}. Fix the length of a test beforehand, since stopping at the first good sign finds false winners.`;
  $("promote").onclick = once("admin", () => change("swap", { run }, `Serve ${challenger.model} to everyone?`));
  $("interval").hidden = !low;
  if (low) await plotInterval($("interval"), gain, `gain in reward per ${gate.by}`);
}

$("unit").onsubmit = reporting(() => go({ days: $("unit").days.value }));
$("end-split").onclick = once("admin", () => change("end-split", {}, "End the test, and keep the current model?"));
$("block").onsubmit = once("admin", async ({ target: form }) => {
  const { id, reason } = Object.fromEntries(new FormData(form));
  await change("block", { items: [id], reason: reason || null });
  form.reset();
});
$("deploy").onsubmit = once("admin", ({ target: form, submitter }) => {
  const [run, share] = [form.run.value, form.share.value / 100];
  return submitter.value === "swap"
    ? change("swap", { run }, `Serve ${run} to everyone?`)
    : change("split", { run, share }, `Serve ${run} to ${percent(share)} of users?`);
});
