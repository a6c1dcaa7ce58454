// Builds the page's elements. Text reaches the page only as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

/** Children that are false, null or empty are left out. */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

/** Text from a user's data. `bdi` keeps right-to-left text from reordering its neighbours. */
export const verbatim = (text, className = "") => element("bdi", className, text);

export const note = (...children) => element("p", "quiet", ...children);
export const warning = (...children) => element("p", "warning", ...children);

export function button(text, className, onClick) {
  const node = element("button", className, text);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

/** Replaces an element's children only if they differ, so that a refresh keeps a selection. */
export function show(id, ...children) {
  const node = byId(id);
  const next = node.cloneNode(false);
  next.append(...children.filter(Boolean));
  if (!node.isEqualNode(next)) node.replaceChildren(...next.childNodes);
}

/** A label, a bar that spans `from` to `to` of its track (0 to 1), and a figure. */
export function bar(label, kind, from, to, figure) {
  const fill = element("span", `fill ${kind}`);
  fill.style.left = `${100 * Math.min(from, to)}%`;
  fill.style.width = `${100 * Math.abs(to - from)}%`;
  return element("div", "bar", label, element("span", "track", fill), element("span", "figure", figure));
}

export function table(titles, rows) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return element("table", "", line("th", titles), ...rows.map((cells) => line("td", cells)));
}
