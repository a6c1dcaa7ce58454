import { bar, byId, chosenModel, element, post, setKey } from "./page.js";
import { showVersions, watch } from "./status.js";

const OPEN_ITEMS = 2;
const LARGEST = 10;

const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(2)}`;

function effectsOf({ features, crosses, other_crosses }) {
  const pair = (name, value) => [element("span", "quiet", `${name} `), element("bdi", "", value)];
  const all = [
    ...features.map(({ feature, value, effect }) => ({ effect, words: pair(feature, value) })),
    ...crosses.map(({ features: names, values, effect }) => ({
      effect,
      cross: true,
      words: [...pair(names[0], values[0]), " × ", ...pair(names[1], values[1])],
    })),
  ].sort((a, b) => Math.abs(b.effect) - Math.abs(a.effect));
  const rest = all.splice(LARGEST);
  const effect = rest.reduce((sum, feature) => sum + feature.effect, other_crosses);
  return effect ? [...all, { effect, words: [element("span", "quiet", "all others")] }] : all;
}

// With a formula or several heads, a score need not be a probability.
function scoreText({ score, scores }) {
  if (score === null) return "not scored";
  return scores ? String(Number(score.toPrecision(3))) : `${(100 * score).toFixed(1)}%`;
}

function itemRow(item, place, effects, scale, highest) {
  const name = element("bdi", "name", String(item.id));
  const head = bar(name, "score", 0, Math.max(0, item.score ?? 0) / highest, scoreText(item));
  const details = element("details", "", element("summary", "", head));
  details.open = place < OPEN_ITEMS;
  for (const { words, effect, cross } of effects) {
    const label = element("span", cross ? "label cross" : "label", ...words);
    const end = 0.5 + effect / scale / 2;
    details.append(bar(label, effect < 0 ? "down" : "up", 0.5, end, signed(effect)));
  }
  const { explanation } = item;
  const note = explanation
    ? `logit ${signed(explanation.logit)}, from ${signed(explanation.base)} with nothing known`
    : "Only the best scored items are explained.";
  details.append(element("p", "quiet", note));
  return element("li", "", details);
}

function showRanking({ items, version, scored, degraded, unknown_ids, took_ms }) {
  const effects = items.map(({ explanation }) => (explanation ? effectsOf(explanation) : []));
  const scale = Math.max(1e-9, ...effects.flat().map(({ effect }) => Math.abs(effect)));
  const highest = Math.max(1, ...items.map(({ score }) => score ?? 0));
  const rows = items.map((item, place) => itemRow(item, place, effects[place], scale, highest));
  byId("ranking").replaceChildren(...rows);
  const notes = [`version ${version}`, `${scored} scored in ${took_ms.toFixed(1)} ms`];
  if (degraded.length) notes.push(`degraded: ${degraded.join(", ")}`);
  if (unknown_ids.length) notes.push(`unknown ids: ${unknown_ids.length}`);
  byId("summary").textContent = notes.join(" · ");
}

function showUser({ users, user, known, stored }) {
  byId("pick").hidden = !users.length;
  byId("user").value = user ?? "";
  byId("users").replaceChildren(...users.map((id) => new Option(id, id)));
  const rows = known ? Object.entries(stored) : [["new user", "the model has no record"]];
  byId("stored").replaceChildren(
    ...rows.flatMap(([name, value]) => [
      element("dt", "", name),
      element("dd", "", [value].flat().join(", ")),
    ]),
  );
}

/** Indented, but with each list of plain values on one line. */
function pretty(body) {
  const text = JSON.stringify(body, null, 2);
  return text.replace(/\[\n[^[\]{}]*\n *\]/g, (list) => list.replace(/(,?)\n */g, (_, c) => c && ", "));
}

let latest = 0;

/** Shows what goes wrong, and lets only the latest action change the page. */
async function act(action) {
  const turn = ++latest;
  try {
    await action(() => turn === latest);
    if (turn === latest) byId("problem").hidden = true;
  } catch (error) {
    if (turn !== latest) return;
    byId("problem").textContent = error.message;
    byId("problem").hidden = !byId("unlock").hidden;
    byId("ranking").replaceChildren();
    byId("summary").textContent = "";
  }
}

async function rank(current) {
  const answer = await post("v1/explain", byId("request").value);
  if (current()) showRanking(answer);
}

async function load(current) {
  const example = await post("console/example", JSON.stringify({ user: byId("user").value, model: chosenModel }));
  if (!current()) return;
  showUser(example);
  byId("request").value = pretty(example.request);
  await Promise.all([rank(current), showVersions()]);
}

function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

onSubmit("ask", () => act(rank));
onSubmit("pick", () => act(load));
onSubmit("unlock", () => {
  setKey(byId("key").value);
  act(load);
});
byId("user").addEventListener("input", ({ inputType }) => {
  // A choice from the list, as opposed to typing.
  if (!inputType || inputType === "insertReplacementText") act(load);
});
byId("request").addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) act(rank);
});

act(load);
watch();
