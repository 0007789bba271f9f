// Downloads the model, or what the session holds.

import { download, sessionPath } from "../api.js";
import { choiceList, openDialog } from "../dialog.js";
import { h, toast } from "../dom.js";

const EXPORTS = [
  ["/export", ".json", "Model", "JSON with the spec, parameters, state and covariance"],
  ["/export?format=c", "-c.zip", "C source", "C99 that simulates the model and runs its filter, with its header"],
  ["/export?format=fmu", ".fmu", "FMU", "For co-simulation, in Simulink and other tools"],
  ["/export?format=mat", ".mat", "MAT-file", "A linear model for MATLAB, with the parameters and their covariance"],
  ["/history?format=csv", "-history.csv", "Parameter history", "CSV with each value and its std"],
  ["/samples?format=parquet", ".parquet", "Samples as Parquet", "All that are kept"],
  ["/samples?format=csv", ".csv", "Samples as CSV", "The same, for a spreadsheet"],
  ["/snapshot", ".thetahat", "Whole session", "A snapshot to upload to another server"],
];

export function openExport(id, { status, reason }) {
  const { element, chosen } = choiceList(
    "Format",
    EXPORTS.map(([, , label, hint], index) => [index, label, hint]),
  );

  async function submit(signal) {
    const [path, ending] = EXPORTS[chosen()];
    const { headers } = await download(sessionPath(id, path), id + ending, signal);
    if (headers.has("Thetahat-Warning")) toast(decodeURIComponent(headers.get("Thetahat-Warning")));
  }

  const warning = status !== "trusted" && h("p.warning", `This model is not trusted: ${reason}.`);
  openDialog({ title: `Export ${id}`, content: [warning, element], action: "Download", submit });
}
