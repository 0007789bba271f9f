// How an output answers a step in an input, and a sine of each frequency, with the 95% bands.

import { get, sessionPath } from "../api.js";
import { Chart, readoutRow } from "../charts/chart.js";
import { band, between, edges, extent, key, line, median, nearest } from "../charts/series.js";
import { fill, h, panel } from "../dom.js";
import { figure, measurement, sentence } from "../format.js";
import { poll } from "../live.js";
import { nearText } from "./dynamics.js";
import { picker } from "./signals.js";

const FRESH_MS = 5000;
const POINTS = 200;

/** A band may be vast where nothing was excited, and then leaves the frame rather than flatten the curve. */
function frameOf(y, low, high) {
  const [bottom, top] = extent(y);
  const reach = Math.min(
    median(y.map((_, index) => (low[index] == null ? null : high[index] - low[index]))) ?? 0,
    top - bottom,
  );
  return [bottom - reach / 2, top + reach / 2];
}

const readout = (x, label, text) => (at) => readoutRow(label(x[nearest(x, at)]), text(nearest(x, at)));

function stepPlot(t, mean, std, unit) {
  return {
    traces: [band(t, mean, std, "accent"), line(t, mean, "accent")],
    x: { range: [0, t.at(-1)], ticksuffix: unit === "s" ? " s" : "" },
    y: { range: frameOf(mean, ...edges(mean, std)) },
    readout: readout(
      t,
      (at) => `after ${figure(at)} ${unit}`,
      (index) => measurement(mean[index], std[index]).join(" "),
    ),
  };
}

/** On a logarithmic axis of frequency, where plotly.js counts in decades. */
function bodePlot(hz, y, [low, high], text, yAxis) {
  const decades = hz.map(Math.log10);
  return {
    traces: [between(hz, low, high, "accent"), line(hz, y, "accent")],
    x: { type: "log", range: [decades[0], decades.at(-1)], dtick: Math.ceil((decades.at(-1) - decades[0]) / 4) },
    y: { range: frameOf(y, low, high), ...yAxis },
    readout: readout(decades, (at) => `at ${figure(10 ** at)}`, text),
  };
}

function gainPlot(hz, gain, std) {
  const decibels = gain.map((value) => (value > 0 ? 20 * Math.log10(value) : null));
  // A band that holds zero has no lower end in decibels, so it runs out of the frame.
  const floor = extent(decibels)[0] - 1000;
  const inDecibels = (edge) => edge.map((value) => (value == null ? null : value > 0 ? 20 * Math.log10(value) : floor));
  const text = (index) => measurement(gain[index], std[index]).join(" ");
  return bodePlot(hz, decibels, edges(gain, std).map(inDecibels), text);
}

const phasePlot = (hz, phase, std) =>
  bodePlot(hz, phase, edges(phase, std), (index) => `${measurement(phase[index], std[index]).join(" ")}°`, {
    ticksuffix: "°",
  });

export function responsePanel(recording, timeline, signal) {
  const { id, inputs, outputs } = recording;
  const [input, output] = [
    picker("Input of the response", inputs, show),
    picker("Output of the response", outputs, show),
  ];
  const titles = ["Step response", "Gain", "Phase"];
  const hints = titles.map(() => h("small"));
  const charts = titles.map((title) => new Chart(title, "medium", signal));
  const plots = h(
    ".responses",
    charts.map(({ element }, index) => h("div", h("h3", titles[index], " ", hints[index]), element)),
  );
  const note = h("p.reason");
  let [answer, answered, answeredAt] = [null, null, 0];

  function refuse(message) {
    plots.hidden = true;
    for (const chart of charts) chart.clear();
    fill(note, message);
  }

  function show() {
    if (!answer) return;
    const [from, to] = [answer.inputs.indexOf(inputs[input.selectedIndex]), output.selectedIndex];
    if (from < 0) return refuse("This input only decides when to learn.");
    const { step, frequency, status } = answer;
    const pick = (values) => values.map((point) => point[to][from]);
    // With neither dt nor timestamps, the model's time goes in samples.
    const timed = timeline.dt || recording.trace.at(-1)?.t != null;
    const [unit, cycles] = timed ? ["s", "Hz"] : ["samples", "cycles a sample"];
    const axes = [`to a rise of 1${timed ? "" : ", against samples"}`, `dB, against ${cycles}`, `against ${cycles}`];
    hints.forEach((hint, index) => fill(hint, axes[index]));
    plots.hidden = false;
    charts[0].draw(() => stepPlot(step.t, pick(step.mean), pick(step.std), unit));
    charts[1].draw(() => gainPlot(frequency.hz, pick(frequency.gain), pick(frequency.gain_std)));
    charts[2].draw(() => phasePlot(frequency.hz, pick(frequency.phase), pick(frequency.phase_std)));
    const doubt = " The bands cover noise and not a wrong model, and this one is not trusted.";
    fill(note, nearText(answer.operating_point), status !== "trusted" && doubt);
  }

  async function refresh() {
    const [state, { top, bottom }] = [recording.history.at(-1), element.getBoundingClientRect()];
    if (!state || state === answered || Date.now() < answeredAt + FRESH_MS || top > innerHeight || bottom <= 0) return;
    try {
      answer = await get(sessionPath(id, `/response?points=${POINTS}`), signal);
      answered = state;
      show();
    } catch (refusal) {
      [answer, answered] = [null, refusal.passing ? null : state];
      refuse(sentence(refusal.message));
    }
    answeredAt = Date.now();
  }

  const tools = [input, h("span.muted", "→"), output, h(".legend", key("band", "95% band"))];
  const element = panel("Response", tools, plots, note);
  poll(300, signal, refresh);
  return element;
}
