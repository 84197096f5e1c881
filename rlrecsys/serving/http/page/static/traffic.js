// How the latest lists have done.
import { call } from "./api.js";
import { plotOverTime } from "./charts.js";
import { $, counted, element, percent } from "./dom.js";

const CHARTS = [
  { field: "reward", name: "Reward per list", axis: "reward", ticks: "", shown: (value) => value.toFixed(2) },
  { field: "coverage", name: "Coverage", axis: "share of catalogue", ticks: "~%", shown: percent },
  { field: "popularity", name: "Popularity", axis: "mean percentile", ticks: "~%", shown: percent },
];
for (const chart of CHARTS) {
  [chart.caption, chart.place] = [element("figcaption"), element("div")];
  $("charts").append(element("figure", {}, chart.caption, chart.place));
}

export async function drawTraffic(signal) {
  const periods = await call("trends", undefined, signal);
  const last = periods.at(-1);
  $("charts").hidden = !last;
  $("traffic").textContent = last
    ? `Each figure is over the last ${counted(last.lists, "list")}.`
    : "No list has been served yet. Lists that you only look at here do not count.";
  if (!last) return;
  const times = periods.map((period) => period.time);
  await Promise.all(CHARTS.map(({ field, name, axis, ticks, shown, caption, place }) => {
    caption.textContent = `${name}: ${last[field] === null ? "no feedback yet" : shown(last[field])}`;
    return plotOverTime(place, times, periods.map((period) => period[field]), axis, ticks);
  }));
}
