// Text from the server only ever goes into textContent, so a title cannot become markup.
const $ = (id) => document.getElementById(id);
const CHARTS = { reward: "Reward a list", coverage: "Coverage of the catalogue", popularity: "Popularity of what is shown" };
let shown = null;

async function call(path, body) {
  const headers = $("key").value ? { Authorization: `Bearer ${$("key").value}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) });
  if (response.status === 401) $("key-field").hidden = false;
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
    throw new Error(detail[0]?.msg ?? detail);
  }
  // Integer ids may be too large for a JavaScript number, so they keep the digits that were sent.
  return JSON.parse(await response.text(), (key, value, raw) =>
    key === "item" && typeof value === "number" ? (raw?.source ?? String(value)) : value);
}

const reporting = (action) => async (event) => {
  event?.preventDefault();
  $("error").textContent = "";
  try {
    await action();
  } catch (error) {
    $("error").textContent = error.message;
  }
};

async function showList() {
  const reply = await call("recommend", { user: $("user").value });
  const items = reply.items.map((slot) => slot.item);
  const { titles } = await call("titles", { items });
  $("list").replaceChildren(...items.map((item, place) => slot(item, titles[place])));
  $("source").textContent = reply.fallback ? "Popular lately: nothing is known of this visitor." : `From ${reply.model}`;
  shown = { impression: reply.impression, items };
  if (!$("visitors").children.length) $("visitors").append(...(await call("visitors")).map((id) => new Option(id)));
  const periods = await call("trends");
  $("charts").replaceChildren(...(periods.length ? Object.keys(CHARTS) : []).map((name) => chart(name, periods)));
}

async function answer(report) {
  await call("feedback", { impression: shown.impression, ...report });
  await showList();
}

function slot(item, title) {
  const row = document.createElement("li");
  const button = row.appendChild(document.createElement("button"));
  row.classList.toggle("fresh", shown !== null && !shown.items.includes(item));
  button.textContent = title;
  button.onclick = reporting(() => answer({ item, click: 1 }));
  return row;
}

function chart(name, periods) {
  const figure = $("chart").content.cloneNode(true);
  const values = periods.map((period) => period[name]);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const points = values.map((value, place) => [
    (300 * place) / Math.max(values.length - 1, 1),
    60 - (60 * (value - low)) / (high - low || 1),
  ]);
  const [from, to] = [periods[0], periods.at(-1)].map((period) => new Date(period.time).toLocaleString());
  figure.querySelector("figcaption").textContent = `${CHARTS[name]}: ${values.at(-1).toPrecision(2)}`;
  figure.querySelector("svg").ariaLabel = `${CHARTS[name]} over time`;
  figure.querySelector("polyline").setAttribute("points", points.join(" "));
  figure.querySelector("circle").setAttribute("transform", `translate(${points.at(-1)})`);
  figure.querySelector("small").textContent = `${low.toPrecision(2)} to ${high.toPrecision(2)}, from ${from} to ${to}`;
  return figure;
}

function visit(user) {
  $("user").value = user;
  shown = null;
  return showList();
}

const stranger = () => visit(`try-${Math.random().toString(36).slice(2, 10)}`);
$("pick").onsubmit = reporting(() => visit($("user").value));
$("skip").onclick = reporting(() => shown && answer({}));
$("stranger").onclick = reporting(stranger);
$("known").onclick = reporting(() => {
  const known = $("visitors").children;
  if (!known.length) throw new Error("This run holds no users' histories.");
  return visit(known[Math.floor(Math.random() * known.length)].textContent);
});
reporting(stranger)();
