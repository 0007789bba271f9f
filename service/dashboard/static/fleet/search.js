// What the words in the search field match. Case never matters.

import { raisedAlerts, unknownAlerts } from "../verdicts.js";

/** Quotes keep a value with spaces in one word: depot:"north east". */
const wordsOf = (search) =>
  (search.toLowerCase().match(/(?:"[^"]*"?|\S)+/g) ?? []).map((word) => word.replaceAll('"', ""));

/** A word may be any part of an id or of a raised alert's name. Everything else has to be named whole. */
function matches(session, words) {
  const lower = (texts) => texts.map((text) => text?.toLowerCase());
  const alerts = raisedAlerts(session);
  const labels = [
    ...Object.entries(session.tags),
    ...alerts.map((name) => ["alert", name]),
    ...unknownAlerts(session).map((name) => ["unknown", name]),
  ];
  const whole = lower([
    session.model,
    session.failure ? "failed" : session.summary.status,
    ...labels.flatMap(([key, value]) => [key, value, `${key}:`, `${key}:${value}`]),
  ]);
  const partly = lower([session.id, ...alerts]);
  return words.every((word) => whole.includes(word) || partly.some((text) => text.includes(word)));
}

export function searched(sessions, search) {
  const words = wordsOf(search);
  return words.length ? sessions.filter((session) => matches(session, words)) : sessions;
}
