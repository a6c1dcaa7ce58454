// Whom a list was ranked for, and where each of their values came from.

import { element, note, verbatim } from "./dom.js";
import { asText } from "./json.js";

const SOURCES = { Redis: "from Redis", request: "from the request" };

/** `user` is the answer of /console/user for `request`, and `answer` is its ranking. */
export function rankedFor(user, request, { version, unknown_user }) {
  const { id, stale, values, names } = user;
  const replaced = names.filter((name) => sends(request.candidates, name));
  if (id === null && !values.length && !replaced.length) return [];
  if (id !== null && user.version !== version) return [note("The version has just changed. Rank again.")];
  const who = id === null ? "a request without a user id" : verbatim(id, "term");
  return [
    element("p", "", "Ranked for ", who, id !== null && unknown_user && ", a new user of whom nothing is stored"),
    element("ul", "values", ...values.map(valueOf)),
    replaced.length > 0 && note("Candidates that send ", verbatim(replaced.join(", ")), " were ranked with their own."),
    stale && note("Redis could not be checked, so these may be out of date."),
  ];
}

/** Candidates are a list of ids and objects, or an object of columns. */
function sends(candidates, name) {
  return [candidates].flat().some((named) => typeof named === "object" && Object.hasOwn(named, name));
}

function valueOf({ name, value, source }) {
  const from = SOURCES[source] && element("span", "source", SOURCES[source]);
  return element("li", "", verbatim(name, "quiet"), " ", verbatim(value === null ? "(missing)" : asText(value)), from);
}
