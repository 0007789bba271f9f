// How to connect a feed: shown for an empty server, and for a session without samples.

import { may, serverUrl, token } from "../api.js";
import { button, h, toast } from "../dom.js";
import { fileButton } from "../files/drops.js";
import { openStart } from "../files/start.js";

const quoted = (word) => (/^[\w.:/=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function recipe(title, code) {
  const block = h("pre", { tabindex: 0 }, code);
  // Only secure origins have a clipboard.
  const copy = () =>
    navigator.clipboard.writeText(code).then(
      () => toast("Copied"),
      ({ message }) => toast(message),
    );
  const tool = navigator.clipboard && button("Copy", copy, { class: "quiet", "aria-label": `Copy: ${title}` });
  return h(".recipe", h("header", h("h3", title), tool), block);
}

/** Without `spec`, the recipes also create the session. */
export function feedRecipes(id = "car-7", spec = null) {
  const { inputs, outputs } = spec ?? { inputs: ["force"], outputs: ["speed"] };
  const url = serverUrl();
  const columns = [
    ...inputs.map((name) => `--input ${quoted(name)}`),
    ...outputs.map((name) => `--output ${quoted(name)}`),
  ];
  const creation = spec ? "" : `    client.create("${id}", {"inputs": ["force"], "outputs": ["speed"]})\n`;
  const python = `from thetahat.clients import Client

with Client("${url}") as client:
${creation}    with client.stream("${id}") as stream:
        for t, u, y in samples:  # seconds, u = ${JSON.stringify(inputs)}, y = ${JSON.stringify(outputs)}
            stream.send(u, y, t=t)`;
  return h(
    ".recipes",
    !spec && recipe("Try it with four simulated cars", `thetahat demo --url ${quoted(url)}`),
    recipe(
      "Feed a log file",
      `thetahat feed drive.csv --url ${quoted(url)} --session ${id} \\\n    ${columns.join(" ")}`,
    ),
    recipe("Stream from Python", python),
    token() && h("p.muted", "Each of these reads its token from ", h("code", "THETAHAT_TOKEN"), "."),
  );
}

export const welcome = () =>
  h(
    "section.panel.welcome",
    h("h2", "No sessions yet"),
    h("p.muted", "A session learns one system from its inputs and outputs."),
    may("feed") &&
      h(
        ".dropzone",
        h("h3", "Drop a log file here"),
        h("p.muted", "See its signals, pick inputs and outputs, and get a verdict. A CAN log comes with its DBC file."),
        fileButton("Choose a file…", openStart, { class: "primary" }),
      ),
    feedRecipes(),
  );
