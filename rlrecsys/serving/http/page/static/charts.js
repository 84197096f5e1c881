// Plotly is large, so it loads when the first chart is drawn.
import { Problem } from "./api.js";
import { element } from "./dom.js";

const ACCENT = "#2f7de1";
const AXIS = { automargin: true, fixedrange: true, ticks: "outside", tickcolor: "#0000", gridcolor: "#8883", zerolinecolor: "#888" };
let loading;

function plotly() {
  return (loading ??= new Promise((resolve, reject) => {
    const onerror = () => {
      loading = null;
      reject(new Problem("The charts could not be loaded. Try again."));
    };
    document.head.append(element("script", { src: "static/plotly.js", onload: () => resolve(Plotly), onerror }));
  }));
}

async function plot(place, trace, xaxis, yaxis, height) {
  const layout = {
    height,
    margin: { l: 10, r: 10, t: 10, b: 10 },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    font: { family: "system-ui, sans-serif", color: getComputedStyle(document.body).color },
    xaxis: { ...AXIS, ...xaxis },
    yaxis: { ...AXIS, ...yaxis },
  };
  const data = [{ ...trace, marker: { color: ACCENT } }];
  await (await plotly()).react(place, data, layout, { displayModeBar: false, responsive: true });
}

export function plotOverTime(place, times, values, title, tickformat) {
  const trace = { x: times.map((time) => new Date(time)), y: values, mode: "lines+markers" };
  return plot(place, trace, { nticks: 4, tickangle: 0 }, { title: { text: title }, rangemode: "tozero", tickformat }, 160);
}

export function plotInterval(place, { mean, low, high }, title) {
  const error_x = { array: [high - mean], arrayminus: [mean - low], color: ACCENT };
  const reach = 1.2 * Math.max(Math.abs(low), Math.abs(high));
  const xaxis = { title: { text: title }, range: [-reach, reach], tickformat: "+~%", hoverformat: "+.1%" };
  return plot(place, { x: [mean], y: [0], mode: "markers", error_x }, xaxis, { visible: false }, 110);
}
