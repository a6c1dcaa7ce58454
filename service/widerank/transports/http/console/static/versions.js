// The Versions panel: each version's role, the gate's verdict, and why a server refuses one.

import { canaryResults, shadowResults } from "./canary.js";
import { element, note, show, verbatim, warning } from "./dom.js";
import { count, exactPercent, signed } from "./format.js";

const Z_95 = 1.96;

const badge = (text, kind) => element("span", `badge ${kind}`, text);

/** `rollout` is the answer of /console/versions. */
export function showVersions(rollout, figures) {
  const { routing, refused, versions } = rollout;
  const general = refused.filter(({ version }) => version === null);
  const byOthers = !refused.length && figures.now.sum("rollout_refusals") > 0;
  show(
    "versions",
    ...general.map(({ reason }) => warning(`Refused: ${reason}.`)),
    byOthers && warning("Another worker refuses a version or the routing. The server's log gives the reason."),
    ...policyRows(rollout, figures),
    ...versions.map((summary) => versionRow(summary, rollout, figures)),
  );
}

function policyRows({ routing: { policy, policy_canary: canary }, policies }, figures) {
  const row = (number, role, ...more) =>
    element("article", "", element("h3", "", `Policy ${number}`, role), element("div", "", ...more));
  const share = canary?.share ?? 0;
  const about = (wanted) => policyText(policies.find(({ number }) => number === wanted));
  return [
    canary && row(canary.policy, badge(`canary ${exactPercent(share)}`, "accent"), about(canary.policy), ...canaryResults(canary, figures)),
    policy && row(policy, badge(`live ${exactPercent(1 - share)}`, "up"), about(policy)),
  ];
}

function policyText({ score, rules = [], inputs = [] }) {
  const line = (label, text) => element("li", "", element("span", "quiet", `${label} `), element("code", "", verbatim(text)));
  return element(
    "ul",
    "",
    score && line("formula", score),
    ...rules.map((rule) => line("rule", JSON.stringify(rule))),
    inputs.length > 0 && line("inputs", inputs.join(", ")),
  );
}

function role(version, { live, canary, shadow }) {
  if (version === live) return badge(`live ${exactPercent(1 - (canary?.share ?? 0))}`, "up");
  if (version === canary?.version) return badge(`canary ${exactPercent(canary.share)}`, "accent");
  return version === shadow && badge("shadow", "calm");
}

function versionRow({ version, model, created, verdict, error }, { routing, refused, workers }, figures) {
  const refusal = refused.find((refusal) => refusal.version === version);
  const serving = role(version, routing);
  const loaded = figures.now.sum("model_info", { version });
  const title = element("h3", "", `Version ${version}`, serving, refusal && badge("refused", "down"));
  const made = model && note(verbatim(model), ` · ${created.slice(0, 16).replace("T", " ")} UTC`);
  const facts = element(
    "div",
    "",
    refusal ? warning(`The server refuses it: ${refusal.reason}.`) : error && warning(`${error}.`),
    (serving || loaded > 0) && loaded < workers && warning(`Loaded by ${loaded} of ${workers} workers.`),
    ...(error ? [] : judged(verdict)),
    ...(version === routing.canary?.version ? canaryResults(routing.canary, figures, routing.live) : []),
    version === routing.shadow && shadowResults(version, figures),
  );
  return element("article", "", element("div", "", title, made), facts);
}

function judged(verdict) {
  if (!verdict) return [note("It has no verdict from the gate.")];
  const { held, reason, against, rows, gains } = verdict;
  const outcome = element("strong", held ? "bad" : "", held ? "Held back by the gate" : "Passed the gate");
  const compared = gains.filter(({ auc }) => auc).map(({ head, auc, list_auc }) =>
    element("li", "", verbatim(head), ": change in AUC ", gain(auc), ...(list_auc ? ["; within lists ", gain(list_auc)] : [])),
  );
  const heading = note(`Against version ${against}, on the same ${count(rows)} validation rows:`);
  return [element("p", "", outcome, `: ${reason}.`), ...(compared.length ? [heading, element("ul", "gains", ...compared)] : [])];
}

function gain({ value, error }) {
  const margin = Z_95 * error;
  const [kind, word] = value > margin ? ["good", "better"] : value < -margin ? ["bad", "worse"] : ["", "no clear change"];
  return element("span", kind, `${signed(value, 4)} ± ${margin.toFixed(4)}, ${word}`);
}
