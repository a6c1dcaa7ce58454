// JSON in which ids may be integers of any size, which a double would round.

function keepDigits(_, value, { source } = {}) {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return isRounded ? JSON.rawJSON(source) : value;
}

export const parse = (text) => JSON.parse(text, keepDigits);

/** Undefined if the text is not JSON. */
export function tryParse(text) {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}

/** A parsed value as a person would write it: a string without quotes, a list with commas. */
export function asText(value) {
  if (Array.isArray(value)) return value.map(asText).join(", ");
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** Indented, but with each list of plain values on one line. */
export function pretty(body) {
  const text = JSON.stringify(body, null, 2);
  return text.replace(/\[\n[^[\]{}]*\n *\]/g, (list) => list.replace(/(,?)\n */g, (_, comma) => comma && ", "));
}
