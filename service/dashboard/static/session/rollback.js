// Chooses a checkpoint on the plot of a parameter's whole life, and goes back to it.

import { get, post, sessionPath } from "../api.js";
import { Chart, readoutRow } from "../charts/chart.js";
import { colour, extent } from "../charts/series.js";
import { choiceList, openDialog } from "../dialog.js";
import { fill, h, toast } from "../dom.js";
import { counted, dateTime, measurement } from "../format.js";
import { axisFor } from "./axis.js";
import { findBreaks } from "./gaps.js";
import { describeHistory } from "./parameters.js";
import { picker } from "./signals.js";
import { Stretch } from "./stretch.js";

const MOST_VALUES = 4;

const reading = ({ value, std }) => measurement(value, std).join(" ");

function choiceOf({ id, samples, time, reason, parameters, when }) {
  const values = Object.entries(parameters).slice(0, MOST_VALUES);
  const label = [h("b", when), ` · ${reason} · after ${counted(samples, "sample")}`];
  const hints = [
    values.map(([name, one]) => `${name} ${reading(one)}`).join(" · "),
    `No. ${id}, made ${dateTime(time)}`,
  ];
  return [id, label, hints.map((hint) => h("div", hint))];
}

function checkpointChooser(checkpoints, recording, dt, signal) {
  const axis = axisFor(recording, dt);
  const whole = new Stretch(recording.history, findBreaks(recording).history, axis, [-Infinity, Infinity]);
  const placed = checkpoints.toReversed().map((one) => {
    const x = one.samples ? axis.of({ seq: one.samples - 1, t: one.t }) : whole.points[0]?.x;
    return { ...one, x, when: !one.samples ? "At the start" : x == null ? "Without a time" : axis.label(x) };
  });
  const marked = placed.filter(({ x }) => x != null);
  const nearest = (at) => marked.toSorted((a, b) => Math.abs(a.x - at) - Math.abs(b.x - at))[0];
  const list = choiceList("Checkpoint", placed.map(choiceOf), () => chart.redraw());
  const names = [...(recording.history.at(-1)?.values.keys() ?? [])];
  const parameter = picker("Parameter to plot", names, () => chart.redraw());
  const pick = (at) => marked.length && list.choose(nearest(at).id);
  const chart = new Chart("Checkpoints", "medium", signal, { pick });

  chart.draw((width) => {
    const name = names[parameter.selectedIndex];
    const { traces, y } = describeHistory(name)(whole);
    const range = extent([...whole.points, ...marked].map(({ x }) => x));
    const rule = ({ id, x }) => {
      const line = id === list.chosen() ? { color: colour("event"), width: 2.5 } : { color: colour("edge"), width: 1 };
      return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line, layer: "below" };
    };
    function readout(at) {
      const one = nearest(at);
      return one && [h(".when", one.when), one.parameters[name] && readoutRow(name, reading(one.parameters[name]))];
    }
    // The chosen one comes last, and so lies on top of any other at its place.
    const shapes = marked.toSorted((a, b) => (a.id === list.chosen()) - (b.id === list.chosen())).map(rule);
    return { traces, y, x: { range, showgrid: false, ...axis.ticks(range, width) }, shapes, readout };
  });
  const heading = h(".tools", parameter, h("small", "Each line is a checkpoint. Choose one here, or below."));
  return { content: [names.length > 0 && [heading, chart.element], list.element], chosen: list.chosen };
}

export function openRollback(recording, dt) {
  const { id } = recording;
  const note =
    "The model goes back to what it had learned then. Its present state becomes a checkpoint, so this can be undone.";
  const place = h(".stack.close");
  let chooser;

  async function load(signal) {
    const { checkpoints } = await get(sessionPath(id, "/checkpoints"), signal);
    chooser = checkpointChooser(checkpoints, recording, dt, signal);
    fill(place, chooser.content);
  }

  async function submit() {
    if (!chooser) throw new Error("The checkpoints could not be read. Close this dialog, and try again.");
    await post(sessionPath(id, "/rollback"), { checkpoint: chooser.chosen() });
    toast("Rolled back");
  }

  const content = [h("p.muted", note), place];
  openDialog({ title: `Roll back ${id}`, content, action: "Roll back", submit, wide: true }).busy(load);
}
