// A verdict always has a word and a shape of its own, besides its colour.

import { h } from "./dom.js";

export const VERDICTS = {
  trusted: { word: "Trusted", symbol: "circle", answer: "You can believe this model" },
  learning: { word: "Learning", symbol: "circle-open", answer: "Too early to believe this model" },
  unexcited: { word: "Unexcited", symbol: "triangle-up", answer: "The recent data cannot confirm this model" },
  invalid: { word: "Invalid", symbol: "x", answer: "Do not believe this model" },
};

const SILENT_SECONDS = 10;

export const badge = (status, word = VERDICTS[status]?.word) => h(`span.badge.${status}`, word);

/** A slow feed, such as one reading a minute, gets three of its mean intervals. */
export function isIdle({ last_seen, created, samples }, now) {
  const interval = samples >= 10 ? (last_seen - created) / samples : 0;
  return last_seen == null || now - last_seen > Math.max(SILENT_SECONDS, 3 * interval);
}

const endsWithItsReplay = ({ replay, samples }) => replay && replay.state !== "following" && samples <= replay.total;

/** Samples are missed. None are expected after the end of a file, or of a replay. */
export const isSilent = (session, now) => !session.from_file && !endsWithItsReplay(session) && isIdle(session, now);

export const verdictBadges = (status, poor) => [badge(status ?? "learning"), poor && badge("alert", "Does not fit")];

export const unknownAlerts = ({ alert_states }) =>
  Object.keys(alert_states).filter((name) => alert_states[name].state === "unknown");

export const raisedAlerts = (session) => Object.keys(session.alerts).filter((name) => session.alerts[name]);

export const sessionNotes = (session) => [
  raisedAlerts(session).map((name) => badge("alert", `Alert: ${name}`)),
  unknownAlerts(session).map((name) => badge("unknown", `Unknown: ${name}`)),
  session.paused && badge("paused", "Learning paused"),
];

export const tagList = (session) => Object.entries(session.tags).map((pair) => h("span.tag", pair.join(":")));
