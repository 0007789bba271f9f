// Which sessions are listed, and in which order.

import { denoised } from "../format.js";
import { isIdle, isSilent, raisedAlerts } from "../verdicts.js";

const URGENCY = { invalid: 4, unexcited: 2, learning: 1, trusted: 0 };
const NEEDS_ATTENTION = 2;
const byName = new Intl.Collator("en", { numeric: true }).compare;

/** A feed that is connected but has stopped sending. */
export const isStalled = (session, now) => session.connected && session.last_seen != null && isSilent(session, now);

function urgency(session, now) {
  if (session.failure) return 6;
  if (raisedAlerts(session).length) return 5;
  return Math.max(URGENCY[session.summary.status] ?? 0, session.summary.poor || isStalled(session, now) ? 3 : 0);
}

/** The prediction error as a share of that of holding the last value, which compares across units. */
export const errorShare = ({ summary }) =>
  summary.rmse != null && summary.hold_rmse ? denoised(summary.rmse / summary.hold_rmse) : null;

const withStatus = (status) => (session) => !session.failure && session.summary.status === status;

export const GROUPS = {
  all: () => true,
  attention: (session, now) => urgency(session, now) >= NEEDS_ATTENTION,
  trusted: withStatus("trusted"),
  learning: withStatus("learning"),
  unexcited: withStatus("unexcited"),
  invalid: withStatus("invalid"),
  silent: isSilent,
};

// Each order starts with what one most wants to see. Ages count in steps, so that live rows keep their places.
const KEYS = {
  verdict: (session, now) => -urgency(session, now),
  id: () => 0,
  model: (session) => session.model,
  fit: (session) => -(errorShare(session) ?? -1),
  rate: (session) => -session.rate,
  samples: (session) => -session.samples,
  seen: (session, now) => (isIdle(session, now) ? -(session.last_seen ?? 0) : -Infinity),
};

export const isOrder = (name) => Object.hasOwn(KEYS, name);

export function sorted(sessions, order, reversed, now) {
  const keyed = sessions.map((session) => [KEYS[order](session, now), session]);
  keyed.sort(([a, first], [b, second]) => (a < b ? -1 : a > b ? 1 : byName(first.id, second.id)));
  if (reversed) keyed.reverse();
  return keyed.map(([, session]) => session);
}
