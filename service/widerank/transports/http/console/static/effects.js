// An item's explanation, as bars.

import { bar, element, note, verbatim } from "./dom.js";
import { signed } from "./format.js";

const LARGEST = 8;

const pair = (name, value) => [verbatim(name, "quiet"), " ", verbatim(value)];

/** The largest effects of features and crosses, and then the sum of the rest. */
export function effectsOf({ features, crosses, other_crosses }) {
  const all = [
    ...features.map(({ feature, value, effect }) => ({ effect, words: pair(feature, value) })),
    ...crosses.map(({ features: names, values, effect }) => ({
      effect,
      words: [element("span", "cross", "cross"), ...pair(names[0], values[0]), " × ", ...pair(names[1], values[1])],
    })),
  ]
    .filter(({ effect }) => effect)
    .sort((a, b) => Math.abs(b.effect) - Math.abs(a.effect));
  const effect = all.splice(LARGEST).reduce((sum, smaller) => sum + smaller.effect, other_crosses);
  return effect ? [...all, { effect, words: [element("span", "quiet", "all others")] }] : all;
}

/** An effect of `scale` fills its half of the track. */
export function effectBars(explanation, scale) {
  if (!explanation) return [note("Only the first 20 items are explained, and only if the model scored them.")];
  const bars = effectsOf(explanation).map(({ words, effect }) =>
    bar(element("span", "", ...words), effect < 0 ? "down" : "up", 0.5, 0.5 + effect / scale / 2, signed(effect)),
  );
  const { base, logit } = explanation;
  return [...bars, note(`These take the logit from ${signed(base)}, with nothing known, to ${signed(logit)}.`)];
}
