// Reads /metrics, which covers every worker, and gives how much its counters have lately grown.

import { call } from "./api.js";

const WINDOW_MS = 11_000;
const KEPT_MS = 60_000;

let scrapes = [];

function parse(text) {
  return text.split("\n").flatMap((line) => {
    const [, series, name, inside = "", value] = line.match(/^(widerank_(\w+)(?:\{(.*)\})?) (\S+)$/s) ?? [];
    const labels = [...inside.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/gs)].map(([, label, quoted]) => [
      label,
      quoted.replace(/\\(.)/g, (_, escaped) => (escaped === "n" ? "\n" : escaped)),
    ]);
    return series ? [{ series, name, labels: Object.fromEntries(labels), value: Number(value) }] : [];
  });
}

/** Samples, found by name (without `widerank_`) and by some of their labels. */
export class Samples {
  constructor(samples) {
    this.samples = samples;
  }

  all(name, wanted = {}) {
    const matches = (labels) => Object.entries(wanted).every(([label, value]) => labels[label] === String(value));
    return this.samples.filter((sample) => sample.name === name && matches(sample.labels));
  }

  sum(name, wanted) {
    return this.all(name, wanted).reduce((sum, { value }) => sum + value, 0);
  }

  /** Of the time to answer, in milliseconds, interpolated within a bucket as Prometheus does. */
  latency(share, wanted) {
    const counts = new Map();
    for (const { labels, value } of this.all("request_seconds_bucket", wanted)) {
      const edge = labels.le === "+Inf" ? Infinity : Number(labels.le);
      counts.set(edge, (counts.get(edge) ?? 0) + value);
    }
    const rank = share * counts.get(Infinity);
    if (!(rank > 0)) return null;
    let [low, below] = [0, 0];
    for (const [edge, count] of [...counts].sort(([a], [b]) => a - b)) {
      if (count >= rank) return 1000 * (low + ((edge - low) * (rank - below)) / (count - below));
      [low, below] = [edge, count];
    }
  }
}

export async function scrape() {
  const { text, headers } = await call("metrics");
  const latest = { server: headers.get("X-Server-Id"), time: Date.now(), samples: parse(text) };
  if (!latest.samples.length) throw new Error("/metrics is not the server's. Check the proxy.");
  return latest;
}

/** The next figures will start afresh. */
export function forgetScrapes() {
  scrapes = [];
}

/**
 * Keeps a scrape, and gives one model's samples: `now` as they stand, and `recent` as they grew
 * in the last `seconds`. `recent` is null until one server has been scraped twice, as it is after a restart.
 */
export function figuresOf(latest, model) {
  scrapes = [...scrapes.filter(({ time }) => latest.time - time < KEPT_MS), latest];
  // A request that is refused before it names a model has an empty name. It may be this model's.
  const samples = latest.samples.filter(({ labels }) => !labels.model_name || labels.model_name === model);
  const earlier = scrapes.slice(0, -1).filter(({ server }) => server === latest.server);
  const first = earlier.find(({ time }) => latest.time - time < WINDOW_MS) ?? earlier.at(-1);
  const changes = scrapes.filter(({ server }, at) => server !== scrapes[at - 1]?.server).length;
  return {
    now: new Samples(samples),
    recent: first ? growth(samples, first.samples) : null,
    seconds: first ? (latest.time - first.time) / 1000 : null,
    // A restart changes the server for good. A load balancer comes back to an earlier one.
    isBalanced: changes > new Set(scrapes.map(({ server }) => server)).size,
  };
}

function growth(samples, earlier) {
  const before = new Map(earlier.map(({ series, value }) => [series, value]));
  const loaded = new Samples(samples).all("model_info").filter(({ value }) => value > 0);
  const isNew = ({ version }) => !version || loaded.some(({ labels }) => labels.version === version);
  // Workers differ in which retired versions they list, so a series may appear without being new.
  const known = samples.filter(({ series, labels }) => before.has(series) || isNew(labels));
  return new Samples(known.map((sample) => ({ ...sample, value: sample.value - (before.get(sample.series) ?? 0) })));
}
