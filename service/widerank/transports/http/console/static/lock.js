// The form that asks for an API key.

import { hasKey, KeyError, setKey } from "./api.js";
import { byId } from "./dom.js";
import { forgetScrapes } from "./metrics.js";

export const isLocked = () => !byId("unlock").hidden;

/** Shows the form if the error is about the key. */
export function lockIfRefused(error) {
  if (!(error instanceof KeyError)) return;
  forgetScrapes(); // Or else this refusal would show as an error in the server's traffic.
  byId("refusal").textContent = `${hasKey() ? "That key was refused" : "Locked"}: ${error.message}.`;
  byId("refusal").className = hasKey() ? "warning" : "";
  byId("unlock").hidden = false;
}

export function unlock() {
  byId("unlock").hidden = true;
  byId("key").value = "";
}

/** `retry` must call `unlock` or `lockIfRefused`. */
export function onKey(retry) {
  byId("unlock").addEventListener("submit", (event) => {
    event.preventDefault();
    setKey(byId("key").value);
    byId("refusal").textContent = "Checking the key…";
    byId("key").select();
    retry();
  });
}
