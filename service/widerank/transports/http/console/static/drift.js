// The Drift panel: the features whose values have moved furthest from the training log's.

import { bar, element, note, show, verbatim } from "./dom.js";
import { count } from "./format.js";

const DRIFTED = 0.25;
const NOTICEABLE = 0.02;
const FEWEST_SAMPLES = 200;
const MOST_ROWS = 6;

/** `rollout` is the answer of /console/versions. */
export function showDrift({ routing, versions, drift }, { now }) {
  if (!drift) return show("drift", note("Drift is off: the server was started with --no-drift."));
  const numbers = [routing.live, routing.canary?.version];
  const answering = numbers.flatMap((number) => versions.filter(({ version }) => version === number));
  if (!answering.length) return show("drift", note("No version is loaded."));
  const parts = answering.flatMap((summary) => [
    answering.length > 1 && element("h3", "", `Version ${summary.version}`),
    ...driftOf(summary, now),
  ]);
  show("drift", ...parts);
}

function driftOf({ version, has_baseline, error }, now) {
  if (!has_baseline && !error) return [note("This version stores no training distributions to compare with.")];
  const samples = now.sum("drift_samples", { version });
  if (samples < FEWEST_SAMPLES) {
    return [note(`Too little data so far: ${Math.floor(samples)} of the ${FEWEST_SAMPLES} requests that it takes.`)];
  }
  const drifted = now.all("feature_drift", { version }).filter(({ value }) => value >= NOTICEABLE);
  if (!drifted.length) return [note(`No feature has drifted, in a sample of ${count(samples)} requests.`)];
  const others = drifted.sort((a, b) => b.value - a.value).splice(MOST_ROWS);
  const row = ({ labels, value }) =>
    bar(verbatim(labels.feature), value > DRIFTED ? "down" : "calm", 0, Math.min(1, value), value.toFixed(2));
  const rest = others.length && note(`${others.length} more, at ${others[0].value.toFixed(2)} or less.`);
  return [...drifted.map(row), rest];
}
