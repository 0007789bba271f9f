// What the words in the search field match. Case never matters.

import { raisedAlerts, unknownAlerts } from "../verdicts.js";

/** Quotes keep a value with spaces in one word: depot:"north east". */
const wordsOf = (search) =>
  (search.toLowerCase().match(/(?:"[^"]*"?|\S)+/g) ?? []).map((word) => word.replaceAll('"', ""));

/** A word may be any part of an id or of a raised alert's name. Everything else has to be named whole. */
function matches(session, word) {
  const holds = (text) => text.toLowerCase().includes(word);
  const is = (text) => text?.toLowerCase() === word;
  const isLabel = (key, value) => [key, value, `${key}:`, `${key}:${value}`].some(is);
  return (
    holds(session.id) ||
    is(session.model) ||
    is(session.failure ? "failed" : session.summary.status) ||
    Object.entries(session.tags).some(([key, value]) => isLabel(key, value)) ||
    raisedAlerts(session).some((name) => holds(name) || isLabel("alert", name)) ||
    unknownAlerts(session).some((name) => isLabel("unknown", name))
  );
}

export function searched(sessions, search) {
  const words = wordsOf(search);
  return sessions.filter((session) => words.every((word) => matches(session, word)));
}
