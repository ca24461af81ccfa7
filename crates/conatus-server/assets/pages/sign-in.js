// Getting the token, from the printed address or from a person.

import { remember } from "../api.js";
import { h } from "../dom.js";
import { problem } from "../parts.js";
import { redraw } from "../view.js";

export const ICON = new URL("../icon.svg", import.meta.url).href;

const TOKEN = /^[!-~]{1,1024}$/;
let malformed = false;

/** @param {string} text a token, or an address that ends in one */
function accept(text) {
  const [, fragment] = text.split("#token=");
  const token = fragment === undefined ? text : (new URLSearchParams(`token=${fragment}`).get("token") ?? "");
  malformed = !TOKEN.test(token);
  if (!malformed) remember("token", token);
  return !malformed;
}

/** Moves a token out of the address, where it would be bookmarked and shared. */
export function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  accept(location.hash);
  history.replaceState(null, "", location.pathname + location.search);
}

/**
 * @param {boolean} refused whether the host has refused the token that the browser has
 * @param {() => void} onToken
 */
export function signIn(refused, onToken) {
  const onsubmit = (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    if (accept(String(new FormData(event.target).get("token")).trim())) onToken();
    else redraw();
  };
  const refusal = refused ? "The host refused this token. It may have made a new one when it last started" : "";
  return h(
    "main.sign-in",
    {},
    h(
      "form.card",
      { onsubmit },
      h("img", { src: ICON, alt: "" }),
      h("h1", {}, "Sign in to Conatus"),
      h(
        "p.muted",
        {},
        "Open the address that the host printed when it started, or paste it here. The value of ",
        h("code", {}, "CONATUS_TOKEN"),
        " works too.",
      ),
      problem(malformed ? "That is not a token: a token has only visible ASCII characters, and no spaces" : refusal),
      h(
        "label",
        {},
        "Token or address",
        h("input", { name: "token", type: "password", autocomplete: "off", required: true, autofocus: true }),
      ),
      h("button.primary", {}, "Sign in"),
    ),
  );
}
