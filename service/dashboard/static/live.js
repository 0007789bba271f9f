// A watch socket that mends itself, and the signs of its state.

import { get, now, sessionPath, token } from "./api.js";
import { dateTime } from "./format.js";

// The server speaks every few seconds even when nothing happens, so silence means a dead link.
const SILENCE_MS = 15_000;
const LONGEST_WAIT_MS = 4000;
const FINAL = ["not_found", "forbidden", "session_failed", "bad_request"];
const WORDS = { live: "Connected", connecting: "Connecting", lost: "Reconnecting", none: "" };

export function showLink(state, heard) {
  if (document.body.dataset.link === state) return;
  document.body.dataset.link = state;
  document.getElementById("link").textContent = WORDS[state];
  const banner = document.getElementById("lost");
  banner.hidden = state !== "lost";
  banner.textContent = heard
    ? `Connection lost. What you see is from ${dateTime(heard)}. Reconnecting…`
    : "The server cannot be reached. Trying again…";
  dispatchEvent(new Event("linkchange"));
}

export const isLive = () => document.body.dataset.link === "live";

function protocols() {
  if (!token()) return ["thetahat"];
  return ["thetahat", `bearer.${encodeURIComponent(token()).replaceAll("(", "%28").replaceAll(")", "%29")}`];
}

/** Calls `onMessage(message, isFirstOfConnection)` until `signal` aborts, or until `onEnd` is given a refusal. */
export function watch(query, signal, onMessage, onEnd) {
  const url = new URL(`v1/watch?${new URLSearchParams(query)}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  let socket, timer, heard;
  let wait = 250;

  function hangUp() {
    clearTimeout(timer);
    if (!socket) return;
    socket.onmessage = socket.onclose = null;
    if (socket.readyState === WebSocket.CONNECTING) socket.onopen = ({ target }) => target.close();
    else socket.close();
    socket = null;
  }

  function lose() {
    hangUp();
    if (signal.aborted) return;
    showLink("lost", heard);
    timer = setTimeout(retry, wait * (0.5 + Math.random()));
    wait = Math.min(2 * wait, LONGEST_WAIT_MS);
  }

  // A refused handshake tells a page nothing, so a REST call finds out whether a new one has a chance.
  function retry() {
    const path = query.session ? sessionPath(query.session) : "v1/access";
    get(path, AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)])).then(connect, refused);
  }

  function refused(refusal) {
    if (signal.aborted || !FINAL.includes(refusal.code)) return lose();
    hangUp();
    showLink("none");
    onEnd(refusal);
  }

  function connect() {
    if (signal.aborted) return;
    let first = true;
    socket = new WebSocket(url, protocols());
    socket.onclose = lose;
    timer = setTimeout(lose, SILENCE_MS);
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.type === "error") return refused(message);
      clearTimeout(timer);
      [timer, heard, wait] = [setTimeout(lose, SILENCE_MS), now(), 250];
      showLink("live");
      onMessage(message, first);
      first = false;
    };
  }

  signal.addEventListener("abort", hangUp);
  showLink("connecting");
  connect();
}

export function every(milliseconds, signal, work) {
  const timer = setInterval(() => document.hidden || work(), milliseconds);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/** Runs `work` now, and again while the page is seen and connected. The longer it takes, the less often. */
export async function poll(leastMilliseconds, signal, work) {
  while (!signal.aborted) {
    const start = Date.now();
    if (isLive() && !document.hidden) await work();
    await new Promise((wake) => setTimeout(wake, Math.max(leastMilliseconds, 10 * (Date.now() - start))));
  }
}
