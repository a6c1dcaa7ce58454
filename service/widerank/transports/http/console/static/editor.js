// The Request panel. What is typed in it stays until it is reset, even through a reload.

import { button, byId } from "./dom.js";
import { asText, parse, pretty, tryParse } from "./json.js";

const FIELDS = ["request", "score", "rules"];

let storageKey = "";
let example = null;
let editableRules = [];

const isObject = (value) => value?.constructor === Object;

/** Undefined unless the body is a JSON object. */
function body() {
  const parsed = tryParse(byId("request").value);
  return isObject(parsed) ? parsed : undefined;
}

/** Makes the Rules box as tall as its text, or as the rules in force while it is empty. */
function fitRules() {
  const box = byId("rules");
  box.style.minHeight = "";
  box.style.minHeight = `${box.scrollHeight + box.offsetHeight - box.clientHeight}px`;
}

const rulesText = (rules) => `[${rules.map((rule) => JSON.stringify(rule)).join(",\n ")}]`;

function changed() {
  fitRules();
  sessionStorage.setItem(storageKey, JSON.stringify(FIELDS.map((id) => byId(id).value)));
}

function showUser() {
  const parsed = body();
  byId("user").disabled = !parsed;
  byId("user").value = asText(parsed?.context?.[example?.user_id] ?? "");
}

function fill(values) {
  FIELDS.forEach((id, place) => (byId(id).value = values[place] ?? ""));
  fitRules();
  showUser();
}

/** Shows what was last typed for this model, if anything was. */
export function openEditor(model) {
  [storageKey, example] = [`widerank ${location.pathname} ${model}`, null];
  fill(tryParse(sessionStorage.getItem(storageKey)) ?? []);
  byId("pick").hidden = true;
  byId("suggested").replaceChildren();
}

/** Takes the answer of /console/example. `rank` is called when a suggested rule is added. */
export function offer(answer, rank) {
  example = answer;
  byId("request").value ||= pretty(example.request);
  byId("pick").hidden = !example.user_id;
  byId("users").replaceChildren(...example.users.map((id) => new Option(id, id)));
  const suggest = (rule) =>
    button(`+ ${Object.keys(rule)[0]}`, "chip", () => {
      addRule(rule);
      rank();
    });
  byId("suggested").replaceChildren(...example.rules.map(suggest));
  showUser();
}

/** Takes the answer of /console/user, which says what applies while nothing is tried. */
export function showInForce({ score, rules, heads }) {
  const sent = body()?.rules;
  // A policy's filters apply whatever is sent, so they are shown but are not copied into the field.
  const filters = rules.filter((rule) => rule.filter);
  editableRules = sent ?? rules.filter((rule) => !rule.filter);
  byId("score").placeholder = body()?.score ?? score ?? heads[0][0];
  byId("rules").placeholder = rulesText(sent ? filters.concat(sent) : rules);
  fitRules();
  byId("head-names").textContent = heads.map(([name]) => name).join(", ");
}

function addRule(rule) {
  const text = byId("rules").value.trim();
  const rules = text ? tryParse(text) : editableRules;
  if (!Array.isArray(rules)) return;
  byId("rules").value = rulesText([...rules, rule]);
  changed();
}

/**
 * The body to send, as JSON text. With a formula or rules to try, `baseline` is the body without
 * them. It has no `top_k` either, so that it says where an item came from.
 */
export function bodies() {
  const [text, score, rules] = FIELDS.map((id) => byId(id).value.trim());
  const parsed = body();
  // The server says best what is wrong with a body.
  if (!parsed || !(score || rules)) return { request: text };
  const tried = { ...parsed, ...(score && { score }) };
  try {
    if (rules) tried.rules = [parse(rules)].flat();
  } catch ({ message }) {
    throw new Error(`The rules are not valid JSON: ${message}`);
  }
  const { top_k, ...baseline } = parsed;
  return { request: JSON.stringify(tried), baseline: JSON.stringify(baseline), length: top_k };
}

function writeUser() {
  const parsed = body();
  parsed.context = { ...parsed.context, [example.user_id]: byId("user").value || undefined };
  byId("request").value = pretty(parsed);
}

export function onRank(rank) {
  byId("ask").addEventListener("submit", (event) => {
    event.preventDefault();
    rank();
  });
  byId("ask").addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) rank();
  });
  byId("ask").addEventListener("input", changed);
  byId("request").addEventListener("input", showUser);
  window.addEventListener("resize", fitRules);
  byId("user").addEventListener("input", ({ inputType }) => {
    writeUser();
    // A choice from the list, as opposed to typing.
    if (!inputType || inputType === "insertReplacementText") rank();
  });
  byId("reset").addEventListener("click", () => {
    if (!example) return;
    sessionStorage.removeItem(storageKey);
    fill([pretty(example.request)]);
    rank();
  });
}
