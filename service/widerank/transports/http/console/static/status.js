// Versions, latency and drift. The figures come from /metrics, which covers every worker.

import { bar, byId, chosenModel, element, post } from "./page.js";

const PAUSE_MS = 2000;
const WINDOW = 5;
const POINTS = 30;
const DRIFTED = 0.25;
const DRIFT_ROWS = 12;

const scrapes = [];
const history = [];

function parse(text) {
  return text.split("\n").flatMap((line) => {
    const [, name, inside = "", value] = line.match(/^(widerank_\w+)(?:\{(.*)\})? (\S+)$/s) ?? [];
    const labels = [...inside.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/gs)].map(([, label, quoted]) => [
      label,
      quoted.replace(/\\(.)/g, (_, escaped) => (escaped === "n" ? "\n" : escaped)),
    ]);
    return name ? [{ name, labels: Object.fromEntries(labels), value: Number(value) }] : [];
  });
}

const named = (samples, name) => samples.filter((sample) => sample.name === name);

/** How much a counter has grown over the window, for each value of one label. */
function growth(name, label) {
  const totals = new Map();
  for (const [{ samples }, sign] of [[scrapes.at(-1), 1], [scrapes[0], -1]]) {
    for (const { labels, value } of named(samples, name)) {
      totals.set(labels[label], (totals.get(labels[label]) ?? 0) + sign * value);
    }
  }
  return totals;
}

/** In milliseconds, interpolated within a bucket as Prometheus does; null with no requests. */
function quantile(buckets, share) {
  const wanted = share * buckets.get("+Inf");
  if (!(wanted > 0)) return null;
  const edges = [...buckets].map(([edge, count]) => [Number(edge), count]).filter(([edge]) => edge);
  let [low, below] = [0, 0];
  for (const [edge, count] of edges.sort((a, b) => a[0] - b[0])) {
    if (count >= wanted) return 1000 * (low + ((edge - low) * (wanted - below)) / (count - below));
    [low, below] = [edge, count];
  }
  return 1000 * low;
}

function showLatency(samples) {
  const budget = 1000 * named(samples, "widerank_budget_seconds")[0].value;
  const buckets = growth("widerank_request_seconds_bucket", "le");
  const point = { p50: quantile(buckets, 0.5), p99: quantile(buckets, 0.99) };
  history.push(point);
  if (history.length > POINTS) history.shift();

  const top = Math.max(budget, ...history.map(({ p99 }) => p99 ?? 0));
  const y = (ms) => 105 - (85 * ms) / top;
  for (const name of ["p50", "p99"]) {
    const ms = point[name];
    byId(name).textContent = ms === null ? "–" : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
    byId(name).classList.toggle("bad", ms > budget);
    const steps = history.map((point, at) => {
      if (point[name] === null) return "";
      const x = (300 * (at + POINTS - history.length)) / (POINTS - 1);
      return `${history[at - 1]?.[name] ? "L" : "M"}${x},${y(point[name])}h0`;
    });
    byId(`${name}-line`).setAttribute("d", steps.join(""));
  }
  for (const end of ["y1", "y2"]) byId("budget-line").setAttribute(end, y(budget));
  byId("budget").setAttribute("y", y(budget) - 6);
  byId("budget").textContent = `budget ${Number(budget.toPrecision(6))} ms`;

  const outcomes = growth("widerank_requests_total", "outcome");
  const count = (name) => outcomes.get(name) ?? 0;
  const all = count("ok") + count("degraded") + count("shed");
  for (const name of ["degraded", "shed"]) {
    byId(name).textContent = all > 0 ? `${((100 * count(name)) / all).toFixed(1)}%` : "–";
  }
  const rate = (1000 * all) / (scrapes.at(-1).time - scrapes[0].time);
  byId("rate").textContent = all > 0 ? `${rate.toFixed(rate < 10 ? 1 : 0)} requests/s` : "idle";
}

function showDrift(samples, loaded) {
  const rows = named(samples, "widerank_feature_drift")
    .filter(({ labels, value }) => loaded.includes(labels.version) && value >= 0.005)
    .sort((a, b) => b.value - a.value);
  if (!rows.length) {
    const note = "None found. A figure needs 200 requests.";
    return byId("drift").replaceChildren(element("p", "quiet", note));
  }
  const several = loaded.length > 1;
  const bars = rows.slice(0, DRIFT_ROWS).map(({ labels, value }) => {
    const version = element("span", "quiet", several ? ` v${labels.version}` : "");
    const label = element("span", "label", element("bdi", "", labels.feature), version);
    return bar(label, value > DRIFTED ? "down" : "calm", 0, Math.min(1, value), value.toFixed(2));
  });
  byId("drift").replaceChildren(...bars);
}

export async function showVersions() {
  const { routing, versions } = await post("console/versions", JSON.stringify({ model: chosenModel }));
  const share = routing.canary?.share ?? 0;
  const percent = (part) => `${Number((100 * part).toFixed(2))}%`;
  const rows = versions.map(({ version, model, created, auc }) => {
    let role = "";
    if (version === routing.shadow) role = element("span", "badge", "shadow");
    if (version === routing.canary?.version) role = element("span", "badge canary", `canary ${percent(share)}`);
    if (version === routing.live) role = element("span", "badge live", `live ${percent(1 - share)}`);
    const cells = [String(version), model, created.slice(0, 10), auc?.toFixed(3) ?? "–", role];
    return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  });
  byId("versions").replaceChildren(...rows);
}

/** Links to each model's page, if they have names. Returns the name of this page's. */
async function showModels() {
  const { models = {} } = await (await fetch("health/ready")).json();
  const shown = chosenModel ?? Object.keys(models)[0];
  const links = Object.entries(models).map(([name, state]) => {
    const link = element("a", "", state === "ready" ? name : `${name} (${state})`);
    link.href = `?${new URLSearchParams({ model: name })}`;
    link.ariaCurrent = name === shown ? "page" : null;
    return link;
  });
  const markup = (nodes) => [...nodes].map((node) => node.outerHTML).join("");
  // Replacing unchanged links would take the keyboard's focus from them.
  if (markup(links) !== markup(byId("models").children)) byId("models").replaceChildren(...links);
  return links.length ? shown : "";
}

async function refresh() {
  const model = await showModels();
  const all = parse(await (await fetch("metrics")).text());
  const samples = all.filter(({ labels }) => (labels.model_name ?? model) === model);
  scrapes.push({ samples, time: performance.now() });
  if (scrapes.length > WINDOW + 1) scrapes.shift();
  const loaded = named(samples, "widerank_model_info").filter(({ value }) => value > 0);
  byId("serving").textContent = loaded
    .map(({ labels: { version, model, precision, provider } }) => `v${version} ${model}, ${precision} on ${provider}`)
    .join(" · ");
  showLatency(samples);
  showDrift(samples, loaded.map(({ labels }) => labels.version));
}

export async function watch() {
  if (!document.hidden) {
    await refresh().catch(() => (byId("serving").textContent = "The server does not answer."));
    // A refusal shows the key's form, and a silent server is reported above.
    if (scrapes.length > 1 && byId("unlock").hidden) await showVersions().catch(() => {});
  }
  setTimeout(watch, PAUSE_MS);
}
