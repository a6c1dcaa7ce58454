// The header: whether the server answers, what it serves, and the choice of model.

import { byId, show, warning } from "./dom.js";
import { failuresOf } from "./failures.js";
import { clock } from "./format.js";

let lastAnswer = null;

function showState(text, kind) {
  show("state", text);
  byId("state").className = `badge ${kind}`;
}

/** `state` is the model's, as /health/ready gives it. */
export function showHealth(state, { now, recent, isBalanced }) {
  lastAnswer = new Date();
  const isRedisDown = now.all("store_up").some(({ value }) => !value);
  const failures = failuresOf(recent);
  const problems = [
    state === "unavailable" && "This model has no version loaded. Versions gives the reason.",
    state !== "unavailable" && now.sum("rollout_refusals") > 0 &&
      "The server refuses something that its repository asks for. Versions gives the reason.",
    ...failures.problems,
    isRedisDown && "A worker cannot use Redis, so live features may be out of date.",
    now.sum("store_incomplete") > 0 && "Redis has lost live features. Write them again.",
    ...now.all("broken_files").map(
      ({ labels, value }) => value > 0 && `The server cannot load its new ${labels.file}. Its log gives the reason.`,
    ),
  ].filter(Boolean);
  if (state === "unavailable") showState("Unavailable", "down");
  else if (failures.state) showState(failures.state, "down");
  else if (problems.length) showState("Up, with a problem", "caution");
  else showState("Up", "up");
  const balanced = isBalanced && "Several servers answer at this address. Each figure is of one of them.";
  show("alerts", ...[...problems, balanced].filter(Boolean).map((text) => warning(text)));
  const loaded = now.all("model_info").filter(({ value }) => value > 0);
  const words = ({ labels }) => `version ${labels.version}: ${labels.model}, ${labels.precision} on ${labels.provider}`;
  show("serving", loaded.map(words).join(" · "));
}

export function showOutage(error) {
  showState("Not answering", "down");
  show("alerts", warning(error.message, lastAnswer && ` Its last good answer was at ${clock(lastAnswer)}.`));
  show("serving");
}

export function showPaused() {
  showState("Paused", "calm");
  show("alerts");
}

/** `states` are by name, and empty for a lone model without one. */
export function showModels(states, chosen) {
  const options = Object.entries(states).map(
    ([name, state]) => new Option(state === "ready" ? name : `${name} (${state})`, name),
  );
  show("model", ...options);
  if (byId("model").value !== chosen) byId("model").value = chosen;
  byId("models").hidden = !options.length;
}
