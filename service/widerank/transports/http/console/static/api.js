// Calls the server. Every failure becomes an error whose message says whose fault it is.

import { tryParse } from "./json.js";

const WAIT_SECONDS = 4;

/** The server refused the key, or the lack of one. */
export class KeyError extends Error {}

// Kept in memory only, so that it does not outlive the page.
let key = "";

export const hasKey = () => key !== "";

export function setKey(value) {
  key = value.trim();
}

/** The answer's text and headers. */
export async function call(path, options = {}, seconds = WAIT_SECONDS) {
  let response, text;
  try {
    response = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(1000 * seconds), ...options });
    text = await response.text();
  } catch ({ name }) {
    const isSlow = name === "TimeoutError" || name === "AbortError";
    throw new Error(isSlow ? `The server did not answer within ${seconds} s.` : "The server cannot be reached.");
  }
  if (response.ok) return { text, headers: response.headers };
  const message = tryParse(text)?.error?.message;
  if (typeof message !== "string") {
    throw new Error(`A proxy answered ${`${response.status} ${response.statusText}`.trim()} in the server's place.`);
  }
  if (response.status === 401 || response.status === 403) throw new KeyError(message);
  throw new Error(`The server answered ${response.status}: ${message}`);
}

function json({ text }) {
  const answer = tryParse(text);
  if (answer === undefined) throw new Error("The answer is not JSON, so it is not the server's. Check the proxy.");
  return answer;
}

export const get = async (path) => json(await call(path));

/** `body` is JSON text, or a value. */
export async function post(path, body, seconds) {
  const headers = { "Content-Type": "application/json" };
  if (/[^ -~]/.test(key)) throw new KeyError("a key that is sent from a browser can have only ASCII characters");
  if (key) headers.Authorization = `Bearer ${key}`;
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return json(await call(path, { method: "POST", headers, body: text }, seconds));
}
