// What the console's parts share. Text reaches the page only as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** A label, a bar that spans `from` to `to` of its track (0 to 1), and a figure. */
export function bar(label, kind, from, to, figure) {
  const fill = element("span", `fill ${kind}`);
  fill.style.left = `${100 * Math.min(from, to)}%`;
  fill.style.width = `${100 * Math.abs(to - from)}%`;
  label.title = label.textContent;
  const track = element("span", "track", fill);
  return element("div", "bar", label, track, element("span", "figure", figure));
}

/** The model that the page is about, as its address says. Undefined means the first. */
export const chosenModel = new URLSearchParams(location.search).get("model") ?? undefined;

// Kept in memory only, so that it does not outlive the page.
let key = "";

export function setKey(value) {
  key = value.trim();
}

// Ids may be integers of any size, which a double would round.
const keepIds = (name, value, { source } = {}) =>
  name === "id" && typeof value === "number" && source ? source : value;

/** The answer's JSON. Throws the server's message, and asks for the key if that is the cause. */
export async function post(path, body = "{}") {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { method: "POST", headers, body });
  const answer = JSON.parse(await response.text(), keepIds);
  byId("unlock").hidden = response.status !== 401;
  if (response.ok) return answer;
  byId("refusal").textContent = `Locked: ${answer.error.message}.`;
  throw new Error(answer.error.message);
}
