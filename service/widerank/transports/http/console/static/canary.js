// How a canary or a shadow is doing on this server.

import { element, note, table, verbatim } from "./dom.js";
import { count, milliseconds, percent, perSecond } from "./format.js";

const GROUPS = ["canary", "others"];

/** `canary` has a `version` or a `policy`. Metrics of requests are by version only. */
export function canaryResults({ version, policy }, { now, recent, seconds }, live) {
  const rows = version && recent ? requestRows([version, live], recent, seconds) : [];
  const outcomes = feedbackRows(version ? { version } : { policy }, now);
  const words = outcomes.length
    ? "Feedback is counted as sent, while this server has had the canary. A difference may be chance: "
    : "No feedback with a user's id has come to this server during the canary. From the logs, ";
  return [
    rows.length + outcomes.length > 0 && table(["Live results", "canary's users", "other users"], [...rows, ...outcomes]),
    note(words, element("code", "", "widerank compare"), " gives intervals, a verdict, and calibration (predicted over actual)."),
  ];
}

function requestRows(versions, recent, seconds) {
  const answered = (version) => recent.sum("requests_total", { version });
  const degraded = (version) => recent.sum("requests_total", { version, outcome: "degraded" }) / answered(version);
  return [
    ["requests/s", ...versions.map((version) => perSecond(answered(version) / seconds))],
    ["p99", ...versions.map((version) => milliseconds(recent.latency(0.99, { version })))],
    ["degraded", ...versions.map((version) => percent(answered(version) ? degraded(version) : null))],
  ];
}

function feedbackRows(canary, now) {
  const counted = now.all("canary_events_total", canary).filter(({ value }) => value > 0);
  if (!counted.length) return [];
  const total = (event, group) => now.sum("canary_events_total", { ...canary, event, group });
  const withRate = (event, group) => {
    const [positives, shown] = [total(event, group), total("shown", group)];
    return shown && positives <= shown ? `${count(positives)} (${percent(positives / shown)})` : count(positives);
  };
  const heads = [...new Set(counted.map(({ labels }) => labels.event))].filter((event) => event !== "shown").sort();
  return [
    ["shown", ...GROUPS.map((group) => count(total("shown", group)))],
    ...heads.map((head) => [verbatim(head), ...GROUPS.map((group) => withRate(head, group))]),
  ];
}

export function shadowResults(version, { now }) {
  const requests = now.sum("shadow_agreement_count", { version });
  if (!requests) return note("It has scored no request yet.");
  const agreement = percent(now.sum("shadow_agreement_sum", { version }) / requests);
  return element("p", "", `Over ${count(requests)} requests, it kept ${agreement} of the live version's top 10.`);
}
