// Shows the view that the address names, once the server lets us in.

import { readAddress } from "./address.js";
import { keepToken, readAccess, token } from "./api.js";
import { claimDrops } from "./files/drops.js";
import { forgetChoices } from "./files/sending.js";
import { openStart } from "./files/start.js";
import { fleetView } from "./fleet/view.js";
import { showLink } from "./live.js";
import { sessionView } from "./session/view.js";
import { signInView } from "./signin.js";

const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");
const otherTabs = new BroadcastChannel("thetahat.sign-out");
let view = new AbortController();
let admitted = false;

function leave() {
  view.abort();
  view = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  signOut.hidden = !token();
}

function show() {
  leave();
  admitted = true;
  const { session, query } = readAddress();
  document.title = `${session ?? "Fleet"} · thetahat`;
  claimDrops("Drop a log file to start a session from it", openStart, view.signal);
  main.replaceChildren(session ? sessionView(session, query, view.signal) : fleetView(query, view.signal));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function askForToken(reason) {
  if (main.querySelector("[type=password]")) return;
  admitted = false;
  keepToken(null);
  leave();
  showLink("none");
  document.title = "Sign in · thetahat";
  main.replaceChildren(signInView(reason, show));
  main.querySelector("input").focus();
}

function enter() {
  if (!token() && document.documentElement.dataset.tokens === "required") return askForToken();
  readAccess().then(show, (refusal) => {
    if (refusal.code === "unauthorized") return;
    showLink("lost");
    setTimeout(enter, 2000);
  });
}

function dropToken() {
  admitted = false;
  keepToken(null);
  leave();
  main.replaceChildren();
  enter();
}

addEventListener("hashchange", () => admitted && show());
addEventListener("unauthorized", ({ detail }) => askForToken(token() && detail));
signOut.addEventListener("click", () => {
  otherTabs.postMessage(null);
  forgetChoices();
  dropToken();
});
otherTabs.addEventListener("message", () => admitted && dropToken());
history.scrollRestoration = "manual"; // a view is still empty when the browser would scroll it
enter();
