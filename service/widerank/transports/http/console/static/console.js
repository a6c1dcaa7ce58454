// Starts the console, refreshes its panels, and sends its requests.

import { get, KeyError, post } from "./api.js";
import { byId, note, show } from "./dom.js";
import { showDrift } from "./drift.js";
import { bodies, offer, onRank, openEditor, showInForce } from "./editor.js";
import { showFeedback, showFeedbackRate } from "./feedback.js";
import { showHealth, showModels, showOutage, showPaused } from "./health.js";
import { parse } from "./json.js";
import { isLocked, lockIfRefused, onKey, unlock } from "./lock.js";
import { figuresOf, forgetScrapes, scrape } from "./metrics.js";
import { clearRanking, showRanking } from "./ranking.js";
import { clearTraffic, showTraffic } from "./traffic.js";
import { showVersions } from "./versions.js";

const PAUSE_MS = 2000;
const EXPLAIN_SECONDS = 25;
const LOCKED = "Enter an API key to see this.";

/** The name of the model that the page is about. It is empty for a lone model without one. */
let model = null;
let hasExample = false;
// Answers may come out of order. Only those of the latest action, or refresh, change the page.
let latestAction = 0;
let latestRefresh = 0;
let timer;

const aboutModel = () => (model ? { model } : {});

async function act(action) {
  const number = ++latestAction;
  const isLatest = () => number === latestAction;
  byId("ranked").ariaBusy = true;
  try {
    await action(isLatest);
  } catch (error) {
    lockIfRefused(error);
    if (isLatest()) clearRanking(error instanceof KeyError ? note(LOCKED) : error.message);
    if (isLocked() && !(error instanceof KeyError)) show("refusal", error.message);
  }
  if (isLatest()) byId("ranked").ariaBusy = false;
}

async function rank(isLatest) {
  const { request, baseline, length } = bodies();
  const answer = await post("v1/explain", request, EXPLAIN_SECONDS);
  const [user, before] = await Promise.all([
    post("console/user", request),
    baseline && post("v1/explain", baseline, EXPLAIN_SECONDS),
  ]);
  if (!isLatest()) return;
  showInForce(user);
  showRanking({ request: parse(request), answer, user, before, length });
}

async function start(isLatest) {
  const example = await post("console/example", aboutModel());
  if (!isLatest()) return;
  hasExample = true;
  offer(example, () => act(rank));
  await rank(isLatest);
}

function choose(name) {
  [model, hasExample] = [name, false];
  latestAction += 1;
  byId("ranked").ariaBusy = false;
  openEditor(name);
  clearRanking();
  clearPanels("Loading…");
}

function clearPanels(reason) {
  clearTraffic();
  show("feedback-rate");
  for (const id of ["versions", "feedback", "drift"]) show(id, note(reason));
}

/** Null if the page is locked. An error is returned, so that it spoils only its own panel. */
async function panelData(path) {
  if (isLocked()) return null;
  return post(path, aboutModel()).catch((error) => {
    lockIfRefused(error);
    return error;
  });
}

function showPanels(ids, data, draw) {
  if (data && !(data instanceof Error)) return draw(data);
  for (const id of ids) show(id, note(isLocked() ? LOCKED : data.message));
}

async function refresh(isLatest) {
  const [{ models = {} }, scraped] = await Promise.all([get("health/ready"), scrape()]);
  if (!isLatest()) return;
  const wanted = model ?? new URLSearchParams(location.search).get("model");
  const name = Object.hasOwn(models, wanted) ? wanted : (Object.keys(models)[0] ?? "");
  if (name !== model) choose(name);
  const figures = figuresOf(scraped, model);
  const isLoaded = models[model] !== "unavailable";
  showModels(models, model);
  showHealth(models[model], figures);
  showTraffic(figures);
  showFeedbackRate(figures);

  // This goes first, so that a page without its key is refused only once.
  const rollout = await panelData("console/versions");
  if (!isLatest()) return;
  showPanels(["versions", "drift"], rollout, () => {
    showVersions(rollout, figures);
    showDrift(rollout, figures);
  });
  if (isLocked() && !hasExample) clearRanking(note(LOCKED));
  if (!isLoaded) return show("feedback", note("No version is loaded."));
  if (!isLocked() && !hasExample && byId("ranked").ariaBusy !== "true") act(start);
  // The next refresh does not wait for this, which is background work and so may be slow.
  refreshFeedback(name);
}

let isAskingFeedback = false;

async function refreshFeedback(name) {
  if (isAskingFeedback) return;
  isAskingFeedback = true;
  const feedback = await panelData("console/feedback");
  isAskingFeedback = false;
  if (name === model) showPanels(["feedback"], feedback, showFeedback);
}

async function watch() {
  clearTimeout(timer);
  const number = ++latestRefresh;
  const isLatest = () => number === latestRefresh;
  if (document.hidden) {
    forgetScrapes();
    showPaused();
    return clearPanels("Paused while the page is hidden.");
  }
  try {
    await refresh(isLatest);
  } catch (error) {
    if (!isLatest()) return;
    forgetScrapes();
    showOutage(error);
    clearPanels("Unknown, since the server does not answer.");
  }
  if (isLatest()) timer = setTimeout(watch, PAUSE_MS);
}

onRank(() => act(rank));
onKey(async () => {
  // Unlike an example, this can be asked of a model that has no version loaded.
  await act(async () => {
    await post("console/versions", aboutModel());
    unlock();
    hasExample = false;
  });
  watch();
});
byId("model").addEventListener("change", ({ target }) => {
  history.replaceState(null, "", `?${new URLSearchParams({ model: target.value })}`);
  choose(target.value);
  watch();
});
document.addEventListener("visibilitychange", watch);
watch();
