// The candidates of an `auto` model, the leader first.

import { facts, h } from "../dom.js";
import { counted, figure, percent } from "../format.js";
import { badge } from "../verdicts.js";
import { livePanel } from "./evidence.js";

const HEADINGS = [
  ["Error", "In a free run, as a share of the output’s std"],
  ["Weight", "Its share in the forecast"],
];

/** Whole percentages that add up to 100: each is the step between two rounded running sums. */
function wholePercents(shares) {
  let sum = 0;
  return shares.map((share) => -Math.round(100 * sum) + Math.round(100 * (sum += share)));
}

function rowsOf(candidates) {
  const weights = candidates.map((candidate) => candidate.forecast_weight);
  // What the candidates leave of the forecast goes to the latest reading.
  const percents = wholePercents([...weights, Math.max(0, 1 - weights.reduce((sum, weight) => sum + weight, 0))]);
  const row = (name, error, weight) =>
    h("tr", h("td", name), h("td.number", percent(error)), h("td.number", `${weight}%`));
  return [
    candidates.map(({ name, parameters, leads, free_run_error }, index) => {
      const about = h("small", leads && "leads · ", counted(parameters, "parameter"));
      return row([leads ? h("b", name) : name, about], free_run_error, percents[index]);
    }),
    percents.at(-1) > 0 && row(["Holding the last value", h("small", "over the first steps")], null, percents.at(-1)),
  ];
}

export const racePanel = () =>
  livePanel("Model race", ({ diagnostics: { race } }) => {
    if (!race) return null;
    const headings = h(
      "tr",
      h("th", "Candidate"),
      HEADINGS.map(([label, title]) => h("th.number", { title }, label)),
    );
    const delays = Object.entries(race.delay).filter(([, seconds]) => seconds != null);
    return [
      race.settled ? badge("trusted", "Settled") : badge("learning", "Searching"),
      h("table.race", h("thead", headings), h("tbody", rowsOf(race.candidates))),
      delays.length > 0 &&
        h("dl.facts.ruled", facts(delays.map(([name, seconds]) => [`Delay of ${name}`, `${figure(seconds)} s`]))),
    ];
  });
