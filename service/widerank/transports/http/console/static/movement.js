// How a formula or rules moved the list.

import { element } from "./dom.js";
import { asText } from "./json.js";

/**
 * `before` is every candidate's item without the trial, of which the first `length` were returned.
 * Gives a badge for each of `after`, and the ids that have left the list.
 */
export function movement(before, after, length = before.length) {
  const unmatched = before.map(({ id }) => asText(id));
  const earlier = after.map(({ id }) => {
    const place = unmatched.indexOf(asText(id));
    if (place >= 0) unmatched[place] = null; // An id may be sent twice.
    return place;
  });
  const left = unmatched.slice(0, length ?? before.length).filter((id) => id !== null);
  const moved = earlier.filter((was, place) => was !== place).length;
  return { badges: earlier.map(badge), left, moved };
}

function badge(was, place) {
  if (was === place) return null;
  if (was < 0) return element("span", "move good", "new");
  return element("span", was > place ? "move good" : "move bad", `${was > place ? "▲" : "▼"} from ${was + 1}`);
}
