// One session: its verdict, plots and evidence, kept up to date from its watch socket.

import { fleetLink } from "../address.js";
import { get, now, request, sessionPath } from "../api.js";
import { fill, h } from "../dom.js";
import { fedNote } from "../files/sending.js";
import { feedRecipes } from "../fleet/welcome.js";
import { sentence } from "../format.js";
import { every, isLive, watch } from "../live.js";
import { BLACK_BOXES } from "../models.js";
import { isSilent, tagList } from "../verdicts.js";
import { actions } from "./actions.js";
import { alertsPanel } from "./alerts.js";
import { besidePanel, trialLinks } from "./beside.js";
import { dynamicsPanel } from "./dynamics.js";
import { eventsPanel } from "./events.js";
import { excitationPanel, fitPanel, flawsPanel, statesPanel } from "./evidence.js";
import { forecastPanel } from "./forecast.js";
import { headline } from "./headline.js";
import { cardSection } from "./parameters.js";
import { racePanel } from "./race.js";
import { Recording } from "./recording.js";
import { responsePanel } from "./response.js";
import { signalsPanel } from "./signals.js";
import { Timeline } from "./timeline.js";
import { specText } from "./trial.js";

const crumbs = (id, ...rest) =>
  h(".title", h("a", { href: fleetLink() }, "Fleet"), h("span.muted", "/"), h("h1", id), rest);

/** Builds the page for one life of a session, and returns what takes its messages. */
function build(root, message, query, signal, remove) {
  const { id, model, replay } = message.session;
  const recording = new Recording(id, signal, () => render());
  const timeline = new Timeline(query, recording);
  recording.take(message, true);

  const [tools, top, tags] = [actions(recording, timeline, signal, remove), headline(), h("span.tags")];
  const parameters = cardSection("Parameters", "parameter", timeline, signal);
  const quantities = cardSection("Quantities", "quantity", timeline, signal);
  const [events, forecast] = [eventsPanel(recording, timeline), forecastPanel(recording, timeline, signal)];
  const beside = replay && besidePanel(recording, timeline, replay, signal);
  const evidence = [
    alertsPanel(id),
    flawsPanel(),
    statesPanel(),
    dynamicsPanel(),
    fitPanel(),
    excitationPanel(),
    racePanel(),
  ];
  const spec = h("pre", { tabindex: 0 });
  const waiting = h(
    "section.panel.welcome",
    h("h2", "No samples yet"),
    h("p.muted", "Drop a log file on this page, or connect a feed."),
    feedRecipes(id, recording),
  );
  const response = model !== "regression" && recording.inputs.length > 0 && responsePanel(recording, timeline, signal);
  const behaviour = [signalsPanel(recording, timeline, signal), forecast.element, response];
  const cards = [parameters.element, quantities.element];
  const folded = () => h("details.weights", h("summary", "The model’s weights"), cards);
  const parts = BLACK_BOXES.includes(model) ? [behaviour, folded()] : [cards, behaviour];
  const plots = h(".stack", timeline.element, timeline.note, beside?.element, parts);
  const side = h(
    "aside.stack",
    evidence.map((one) => one.element),
    events.element,
    h("details.panel", h("summary", "Spec"), spec),
  );
  const body = h(".session", plots, side);
  root.replaceChildren(
    h(".heading", crumbs(id, h("span.tag.model", model), tags), tools.element),
    h(".stack.live", top.element, trialLinks(id, signal), fedNote(message.session.epoch, signal), waiting, body),
  );

  function showAge() {
    top.update(message);
    body.classList.toggle("stale", isLive() && message.session.samples > 0 && isSilent(message.session, now()));
  }

  function render() {
    showAge();
    waiting.hidden = message.session.samples > 0 || Boolean(replay);
    body.classList.toggle("unfed", !waiting.hidden);
    timeline.refresh();
    fill(tags, tagList(message.session));
    parameters.update(message.estimate.parameters);
    quantities.update(message.estimate.quantities);
    for (const part of [tools, beside, ...evidence, events, forecast]) part?.update(message);
  }

  function take(latest, first) {
    message = latest;
    recording.take(message, first);
    if (first || message.events.some(({ kind }) => kind === "amended")) readSpec();
    render();
  }

  async function readSpec() {
    const described = await get(sessionPath(id), signal).catch(() => null);
    if (!described) return;
    fill(spec, specText(described.spec));
    timeline.dt = described.spec.dt;
    render();
  }

  readSpec();
  render();
  every(1000, signal, showAge);
  addEventListener("linkchange", showAge, { signal });
  return take;
}

export function sessionView(id, query, signal) {
  const root = h(".stack", h(".heading", crumbs(id)), h("p.empty", "Loading…"));
  let [take, epoch, life, link] = [];

  function receive(message, first) {
    if (message.session.epoch === epoch) return take(message, first);
    // The first message, or the id was deleted and created again while the link was down.
    life?.abort();
    [epoch, life] = [message.session.epoch, new AbortController()];
    take = build(root, message, query, AbortSignal.any([signal, life.signal]), remove);
  }

  function end({ message }) {
    life?.abort();
    root.replaceChildren(
      h(".heading", crumbs(id)),
      h(".panel.notice", h("h2", "This session cannot be shown"), h("p", `${sentence(message)}.`)),
    );
  }

  function follow() {
    [epoch, link] = [undefined, new AbortController()];
    watch({ session: id, every: 0.5 }, AbortSignal.any([signal, link.signal]), receive, end);
  }

  // The page falls silent first. Otherwise its own questions would race the deletion, and be refused.
  async function remove() {
    for (const each of [link, life]) each.abort();
    try {
      await request(sessionPath(id), { method: "DELETE" });
    } catch (refusal) {
      if (!signal.aborted) follow();
      throw refusal;
    }
  }

  follow();
  return root;
}
