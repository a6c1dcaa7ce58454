// What has lately gone wrong with requests, for the header.

import { percent } from "./format.js";

// One slip in the Request panel of an idle server is no failing traffic.
const LEAST_COUNT = 3;
const LEAST_SHARE = 0.05;

const matters = (count, all) => count >= LEAST_COUNT && count >= LEAST_SHARE * all;

/** Each `status` and `code` of recent errors, with its `count`. The most frequent is first. */
export function errorCodes(recent) {
  const seen = recent.all("errors_total").filter(({ value }) => value > 0);
  const kinds = new Map(seen.map(({ labels: { status, code } }) => [`${status} ${code}`, { status, code }]));
  const counted = [...kinds.values()].map((kind) => ({ ...kind, count: recent.sum("errors_total", kind) }));
  return counted.sort((a, b) => b.count - a.count);
}

/** `problems` are sentences. `state` is for the header, if most requests get no list. */
export function failuresOf(recent) {
  if (!recent) return { problems: [] };
  const all = recent.sum("requests_total");
  const failed = all - recent.sum("requests_total", { outcome: "ok" }) - recent.sum("requests_total", { outcome: "degraded" });
  const emptied = recent.sum("emptied_total");
  const share = (count) => percent(Math.min(1, count / all));
  const codes = errorCodes(recent).map(({ status, code }) => `${status} ${code}`).join(", ");
  const isMost = (count) => matters(count, all) && count > all / 2;
  return {
    state: (isMost(failed) && "Requests are failing") || (isMost(emptied) && "Answers are empty"),
    problems: [
      matters(failed, all) && `${share(failed)} of requests fail: ${codes}. Each answer's message gives the cause.`,
      matters(emptied, all) &&
        `${share(emptied)} of requests get an empty list, because filters drop every candidate. Check the policy's and the requests' rules.`,
    ],
  };
}
