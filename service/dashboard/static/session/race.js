// The candidates of an `auto` model, the leader first.

import { facts, h } from "../dom.js";
import { counted, figure, percent } from "../format.js";
import { badge } from "../verdicts.js";
import { livePanel } from "./evidence.js";

const HEADINGS = [
  ["Error", "In a free run, as a share of the output’s std"],
  ["Weight", "Its share in the forecast"],
];

const candidateRow = ({ name, parameters, leads, free_run_error, forecast_weight }) =>
  h(
    "tr",
    h("td", leads ? h("b", name) : name, h("small", leads && "leads · ", counted(parameters, "parameter"))),
    h("td.number", percent(free_run_error)),
    h("td.number", `${Math.round(100 * forecast_weight)}%`),
  );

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
      h("table.race", h("thead", headings), h("tbody", race.candidates.map(candidateRow))),
      delays.length > 0 &&
        h("dl.facts.ruled", facts(delays.map(([name, seconds]) => [`Delay of ${name}`, `${figure(seconds)} s`]))),
    ];
  });
