// Calls to the server, and its refusals in words.
import { $ } from "./dom.js";

/** An error whose message is meant for the reader. */
export class Problem extends Error {}

// The keys last as long as the tab.
export const key = (kind) => sessionStorage.getItem(kind) ?? "";

export async function call(path, body, signal) {
  const admin = path.startsWith("admin/");
  const given = admin ? key("admin") : key("api") || key("admin");
  const request = {
    method: body ? "POST" : "GET",
    headers: given ? { Authorization: `Bearer ${encodeKey(given)}` } : {},
    body: body && JSON.stringify(body),
    signal,
  };
  let response, text;
  try {
    response = await fetch(path, request);
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new Problem("The server cannot be reached. Check that it is running, and try again.");
  }
  signal?.throwIfAborted();
  if (response.status === 401) {
    const name = admin ? "admin key" : "API key";
    if (!admin) $("api-key").hidden = false;
    throw new Problem(given ? `That ${name} is wrong.` : `This server needs its ${name}. Enter it above.`);
  }
  if (!response.ok) throw new Problem(refusal(text) ?? `The server answered ${response.status}. Try again.`);
  return JSON.parse(text, keepingDigits);
}

/** A function from each of these ids to its title. */
export async function titlesOf(ids, signal) {
  const items = [...new Set(ids.map(String))].slice(0, 1000);
  const { titles } = await call("titles", { items }, signal);
  const byId = new Map(items.map((item, place) => [item, titles[place]]));
  return (item) => byId.get(String(item)) ?? String(item);
}

// A real key is plain ASCII. Anything else cannot go in a header, and is simply a wrong key.
const encodeKey = (given) => given.replace(/[^!-~]/g, " ");

// Integer ids may be too large for a JavaScript number, so they keep the digits that were sent.
const keepingDigits = (name, value, raw) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(raw?.source) ? raw.source : value;

function refusal(text) {
  try {
    const { detail } = JSON.parse(text);
    const words = typeof detail === "string" ? detail : `${detail[0].loc[1] ?? "request"}: ${detail[0].msg}`;
    return words[0].toUpperCase() + words.slice(1);
  } catch {
    return null;
  }
}
