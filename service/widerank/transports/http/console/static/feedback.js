// The Feedback panel: whether it arrives, what is wrong with it, and what is trending.

import { element, note, show, table, verbatim, warning } from "./dom.js";
import { count, duration, percent, perSecond } from "./format.js";

export function showFeedbackRate({ now, recent, seconds }) {
  const lately = recent?.sum("feedback_total");
  if (!now.sum("feedback_total")) show("feedback-rate", "none since the server started");
  else if (!recent) show("feedback-rate", "measuring…");
  else if (lately) show("feedback-rate", `arriving, ${perSecond(lately / seconds)} events/s`);
  else show("feedback-rate", `none in the last ${Math.round(seconds)} s`);
}

/** Takes the answer of /console/feedback. */
export function showFeedback({ signals, trends }) {
  if (!signals) {
    const words = "The live version has no signals (counts of recent events), so feedback does not change its ranking.";
    return show("feedback", note(words));
  }
  const { absent, ...problems } = signals.problems;
  show(
    "feedback",
    absent && note("Send what users see and do to POST /v1/feedback, with their id, and the ranking follows it."),
    ...Object.values(problems).map((problem) => warning(`${problem[0].toUpperCase()}${problem.slice(1)}.`)),
    signals.live && element("p", "", `The ranking follows ${count(signals.events)} events since training.`),
    element("h3", "", "Trending"),
    ...trending(trends),
  );
}

function trending(trends) {
  if (!trends) return [note("The live version keeps no counts by item.")];
  const { head, half_life, items } = trends;
  if (!items.length) return [note("No item has had a recent ", verbatim(head), ".")];
  const hasShown = items[0].shown !== null;
  const rows = items.map((item) => {
    // Decayed counts are fractions. The rate is of the rounded ones, so that a row adds up.
    const [positives, shown] = [item.positives, item.shown].map(Math.round);
    const rate = percent(shown >= positives ? positives / shown : null);
    return [verbatim(item.id), count(positives), ...(hasShown ? [count(shown), rate] : [])];
  });
  const titles = ["item", verbatim(head), ...(hasShown ? ["shown", "rate"] : [])];
  const words = `Recent events count most: each loses half its weight in ${duration(half_life)}. The counts are rounded.`;
  return [table(titles, rows), note(words)];
}
