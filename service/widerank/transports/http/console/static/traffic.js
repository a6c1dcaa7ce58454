// The Traffic panel: requests, latency, and what goes wrong.

import { byId, element, show } from "./dom.js";
import { errorCodes } from "./failures.js";
import { milliseconds, percent, perSecond } from "./format.js";

const CHART_MS = 60_000;
const LONGEST_STEP_MS = 5000;
const [WIDTH, TOP, BOTTOM] = [300, 18, 80];
const QUANTILES = { p50: 0.5, p99: 0.99 };
/** By error code. Any other is explained by its answer's message. */
const ERRORS = {
  overloaded: "the server had no time for them",
  model_unavailable: "no version is loaded",
  invalid_request: "a field or a value cannot be used; each answer says which",
  unknown_feature: "they use a name that the model does not know; each answer says which",
  unauthorized: "their API key is missing or wrong",
  forbidden: "their sender lacks a permission",
  internal: "the server's log says why",
  abandoned: "the client left before the answer",
};
const DEGRADATIONS = {
  budget: "degraded: the model scored only some candidates in time",
  store: "degraded: live features from Redis may have been out of date",
  not_finite: "degraded: the model had no finite score for some candidates",
};

let history = [];

/** Empties the panel, and says why. */
export function clearTraffic(reason) {
  history = [];
  for (const id of ["p50", "p99", "degraded", "errors"]) showFigure(id, "–");
  show("rate", reason);
  show("causes");
  byId("chart").toggleAttribute("data-empty", true);
}

function showFigure(id, text, isBad = false) {
  show(id, text);
  byId(id).className = isBad ? "bad" : text === "–" ? "none" : "";
}

export function showTraffic({ now, recent, seconds }) {
  if (!recent) return clearTraffic("measuring…");
  const budget = 1000 * now.sum("budget_seconds");
  const point = { time: Date.now() };
  for (const [name, share] of Object.entries(QUANTILES)) {
    point[name] = recent.latency(share);
    showFigure(name, milliseconds(point[name]), point[name] > budget);
  }
  history = [...history.filter(({ time }) => point.time - time < CHART_MS), point];
  drawChart(budget, point.time);

  const all = recent.sum("requests_total");
  const of = (outcome) => recent.sum("requests_total", { outcome });
  const counts = { degraded: of("degraded"), errors: all - of("ok") - of("degraded") };
  for (const [id, count] of Object.entries(counts)) showFigure(id, percent(all ? count / all : null), count > 0);
  const period = `the last ${Math.round(seconds)} s`;
  show("rate", all ? `${perSecond(all / seconds)} requests/s in ${period}` : `no requests in ${period}`);
  const causes = [
    ...errorCodes(recent).map(({ count, status, code }) => [count, `got ${status} ${code}: ${ERRORS[code] ?? "each answer says why"}`]),
    [recent.sum("emptied_total"), "got an empty list: filters dropped every candidate"],
    ...Object.entries(DEGRADATIONS).map(([reason, words]) => [recent.sum("degraded_total", { reason }), words]),
    [recent.sum("budget_misses_total"), "answered after their budget"],
  ];
  // A scrape may see a request in one counter just before it is in the other.
  const line = ([count, words]) => element("li", "", `${percent(Math.min(1, count / all))} ${words}`);
  show("causes", ...causes.filter(([count]) => count > 0).map(line));
}

function drawChart(budget, now) {
  const highest = Math.max(budget, ...history.map(({ p99 }) => p99).filter(Number.isFinite));
  const y = (ms) => BOTTOM - ((BOTTOM - TOP) * Math.min(ms, highest)) / highest;
  for (const name of Object.keys(QUANTILES)) {
    const steps = history.map((point, at) => {
      if (point[name] === null) return "";
      const before = history[at - 1];
      const joins = before?.[name] && point.time - before.time < LONGEST_STEP_MS;
      return `${joins ? "L" : "M"}${WIDTH * (1 - (now - point.time) / CHART_MS)},${y(point[name])}h0`;
    });
    byId(`${name}-line`).setAttribute("d", steps.join(""));
  }
  for (const end of ["y1", "y2"]) byId("budget-line").setAttribute(end, y(budget));
  byId("budget").setAttribute("y", y(budget) - 5);
  show("budget", `budget ${Number(budget.toPrecision(6))} ms`);
  byId("chart").toggleAttribute("data-empty", false);
}
