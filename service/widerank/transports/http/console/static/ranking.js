// The Ranking panel: the list, and each head's score.

import { bar, button, byId, element, note, show, verbatim, warning } from "./dom.js";
import { effectBars, effectsOf } from "./effects.js";
import { clock, percent, rounded } from "./format.js";
import { asText } from "./json.js";
import { movement } from "./movement.js";
import { rankedFor } from "./user.js";

const MOST_ITEMS = 200;
const MOST_NAMED = 30;
const DEGRADED = {
  budget: "Degraded: the budget ran out before the model had scored every candidate.",
  store: "Degraded: live features from Redis may be out of date.",
  not_finite: "Degraded: the model had no finite score for some candidates, which got its lowest.",
};
const MEANINGS = {
  probability: (head) => ["the predicted chance of ", head],
  relative: (head) => ["a score for ", head, " that orders items, but is no probability"],
  amount: (head) => ["the expected ", head],
  raw: (head) => ["the model's output ", head],
};

const headText = (value, meaning) => (meaning === "probability" ? percent(value) : rounded(value));

function named(ids) {
  const more = ids.length > MOST_NAMED ? ` and ${ids.length - MOST_NAMED} more` : "";
  return [...ids.slice(0, MOST_NAMED).flatMap((id, at) => [at > 0 && ", ", verbatim(asText(id))]), more, "."];
}

/** Empties the panel, and says why. */
export function clearRanking(reason) {
  for (const id of ["summary", "ranked-for", "notes", "heads", "ranking"]) show(id);
  show("problem", reason);
}

/**
 * `answer` is from /v1/explain and `user` from /console/user, both for `request`. If a formula or
 * rules were tried, `before` is the answer without them, and `length` the request's `top_k`.
 */
export function showRanking({ request, answer, user, before, length }) {
  const { items, model, version, policy, scored, took_ms, degraded, unknown_ids, unmet_rules = [] } = answer;
  const facts = [model, `version ${version}`, policy && `policy ${policy}`, `${scored} scored in ${took_ms.toFixed(1)} ms`];
  show("problem");
  show("summary", `${facts.filter(Boolean).join(" · ")} · at ${clock(new Date())}`);
  show("ranked-for", ...rankedFor(user, request, answer));
  const formula = request.score ?? user.score;
  const [first, meaning] = user.heads[0];
  const scoreIs = formula ? ["the value of ", element("code", "", formula)] : MEANINGS[meaning](verbatim(first, "term"));
  const moves = before && movement(before.items, items, length);
  show(
    "notes",
    ...degraded.map((reason) => warning(DEGRADED[reason])),
    unknown_ids.length > 0 && warning("Unknown ids, for which the server has no features: ", ...named(unknown_ids)),
    ...unmet_rules.map((rule) => warning("The list does not keep ", element("code", "", JSON.stringify(rule)), ".")),
    moves && movesNote(moves, before.version === version ? null : before.version),
    items.length ? note("The score is ", ...scoreIs, ". Click an item to see why.") : note("No candidate is left."),
    items.length > MOST_ITEMS && note(`The first ${MOST_ITEMS} of ${items.length} items are shown.`),
  );
  const scoreText = (score) => (formula ? rounded(score) : headText(score, meaning));
  const list = { items: items.slice(0, MOST_ITEMS), heads: user.heads, scoreText, badges: moves?.badges ?? [] };
  showItems(list, first, [true]);
}

function movesNote({ moved, left }, otherVersion) {
  const words = moved ? `Your formula and rules moved ${moved} ${moved > 1 ? "items" : "item"}.` : "No item moved.";
  const gone = left.length ? [" No longer in the list: ", ...named(left)] : [];
  const caveat = otherVersion && ` The list without them came from version ${otherVersion}.`;
  return element("p", "moves", words, ...gone, caveat);
}

/** Explains one head. `open` says, by place, which items show their explanation. */
function showItems(list, head, open) {
  const { items, heads, scoreText, badges } = list;
  const explanations = items.map((item) => item.explanations?.[head] ?? item.explanation);
  const sizes = explanations.filter(Boolean).flatMap(effectsOf).map(({ effect }) => Math.abs(effect));
  const scale = Math.max(1e-9, ...sizes);
  const highest = Math.max(1e-300, ...items.map(({ score }) => score ?? 0));
  const rows = items.map((item, place) => {
    const label = element("span", "", verbatim(asText(item.id), "name"), badges[place]);
    const figure = item.score === null ? "not scored" : scoreText(item.score);
    const line = bar(label, "accent", 0, Math.max(0, item.score ?? 0) / highest, figure);
    const summary = element("summary", "", line, valuesOf(item, heads));
    const details = element("details", "", summary, ...effectBars(explanations[place], scale));
    details.open = Boolean(open[place]);
    return element("li", "", details);
  });
  byId("ranking").replaceChildren(...rows);
  const choices = heads.map(([name]) => {
    const choice = button(name, "chip", () => {
      showItems(list, name, rows.map((row) => row.firstChild.open));
      byId("heads").querySelector("[aria-pressed=true]").focus();
    });
    choice.ariaPressed = name === head;
    return choice;
  });
  byId("heads").replaceChildren(...(heads.length > 1 ? [element("span", "quiet", "Explain"), ...choices] : []));
}

/** Each head's score, and the values that the request's `return` asked for. */
function valuesOf({ scores, features = {} }, heads) {
  const predicted = heads.filter(([name]) => scores?.[name] !== undefined);
  const pairs = [
    ...predicted.map(([name, meaning]) => [name, headText(scores[name], meaning)]),
    ...Object.entries(features).map(([name, value]) => [name, value === null ? "(missing)" : asText(value)]),
  ];
  const pair = ([name, text]) => element("span", "", verbatim(name, "quiet"), " ", verbatim(text));
  return pairs.length > 0 && element("div", "values", ...pairs.map(pair));
}
