// Numbers in words. Null means that there is no figure.

export const count = (number) => Math.round(number).toLocaleString("en");

export const rounded = (number) =>
  Math.abs(number) >= 100 && Math.abs(number) < 1e9 ? count(number) : number.toPrecision(3);

export const signed = (number, digits = 2) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(digits)}`;

/** Only 0 and 1 are shown as 0% and 100%. */
export function percent(share) {
  if (share === null) return "–";
  if (share > 0.999 && share < 1) return "over 99.9%";
  const isPlain = share < 0.01 || share === 1;
  return `${isPlain ? Number((100 * share).toPrecision(2)) : (100 * share).toFixed(1)}%`;
}

/** A share that somebody chose, such as a canary's. */
export const exactPercent = (share) => `${Number((100 * share).toPrecision(6))}%`;

export function milliseconds(ms) {
  if (ms === null) return "–";
  return ms === Infinity ? "over 10 s" : `${Number(ms.toPrecision(2))} ms`;
}

export const perSecond = (rate) => (rate < 10 ? String(Number(rate.toPrecision(2))) : count(rate));

export function duration(seconds) {
  const [unit, name] = seconds < 86_400 ? [3600, "h"] : [86_400, "d"];
  return `${Number((seconds / unit).toPrecision(3))} ${name}`;
}

export const clock = (date) => date.toLocaleTimeString("en-GB");
