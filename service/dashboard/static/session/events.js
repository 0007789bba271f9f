// The list of what happened. Each kind has a letter, which marks it on the plots.

import { fillKeyed, h, panel } from "../dom.js";
import { count, dateTime, sentence } from "../format.js";

const LETTERS = {
  excitation_lost: "U",
  excitation_regained: "E",
  change: "C",
  drift: "D",
  outliers: "O",
  guard: "G",
  sensor_stuck: "S",
  sensor_recovered: "M",
  alert_raised: "A",
  alert_cleared: "a",
  reset: "R",
  paused: "P",
  resumed: "p",
  amended: "T",
};

export const eventLetter = (event) => LETTERS[event.kind] ?? "•";

export const eventTitle = ({ kind, checkpoint }) =>
  checkpoint == null ? sentence(kind.replaceAll("_", " ")) : "Rollback";

export function eventsPanel(recording, timeline) {
  const visit = ({ target }) => {
    const index = target.closest("button")?.value;
    const event = recording.events.find((one) => String(one.index) === index);
    if (event) timeline.visit(event);
  };
  const list = h("ol.events", { onclick: visit });
  const none = h("p.empty", "Nothing has happened yet.");
  let [listed, clock] = [];

  function when(event) {
    const place = timeline.placeOf(event);
    return place == null ? `sample ${count(event.sample)}` : timeline.axis.label(place);
  }

  const item = (event) =>
    h(
      "li",
      { "data-key": event.index },
      h(
        "button",
        {
          type: "button",
          value: event.index,
          title: `Seen by the server at ${dateTime(event.time)}. Show it on the plots`,
        },
        h("span.letter", eventLetter(event)),
        h("b", eventTitle(event)),
        h("time", when(event)),
        h("span.message", event.message),
      ),
    );

  function update() {
    if (listed === recording.events && clock === `${timeline.axis.title} ${timeline.dt}`) return;
    [listed, clock] = [recording.events, `${timeline.axis.title} ${timeline.dt}`];
    none.hidden = listed.length > 0;
    fillKeyed(list, listed.toReversed().map(item));
  }

  return { element: panel("Events", null, list, none), update };
}
