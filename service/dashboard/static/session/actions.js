// The buttons that steer a session. Each is offered only to a token that may use it.

import { fleetLink } from "../address.js";
import { download, get, may, post, sessionPath } from "../api.js";
import { openDialog } from "../dialog.js";
import { button, fill, h, toast } from "../dom.js";
import { claimDrops, fileButton } from "../files/drops.js";
import { openFeed } from "../files/feed.js";
import { counted, dateTime } from "../format.js";

const EXPORTS = [
  ["/export", ".json", "Model", "JSON with the spec, parameters, state and covariance"],
  ["/history?format=csv", "-history.csv", "Parameter history", "CSV with each value and its std"],
  ["/snapshot", ".thetahat", "Whole session", "A snapshot to upload to another server"],
];

function options(name, rows) {
  const option = ([value, label, hint], index) =>
    h(
      "label.choice",
      h("input", { type: "radio", name, value, checked: index === 0 }),
      h("span", label, h("small", hint)),
    );
  const element = h(".choices", { role: "radiogroup", "aria-label": name }, rows.map(option));
  return { element, chosen: () => Number(element.querySelector(":checked").value) };
}

function openExport(id) {
  const { element, chosen } = options(
    "Format",
    EXPORTS.map(([, , label, hint], index) => [index, label, hint]),
  );
  const submit = (signal) => download(sessionPath(id, EXPORTS[chosen()][0]), id + EXPORTS[chosen()][1], signal);
  openDialog({ title: `Export ${id}`, content: element, action: "Download", submit });
}

async function openRollback(id) {
  const { checkpoints } = await get(sessionPath(id, "/checkpoints"));
  const rows = checkpoints
    .toReversed()
    .map((one) => [one.id, `After ${counted(one.samples, "sample")}`, `${dateTime(one.time)} · ${one.reason}`]);
  const { element, chosen } = options("Checkpoint", rows);
  const note = h(
    "p.muted",
    "The model goes back to what it had learned then. Its present state becomes a checkpoint, so this can be undone.",
  );
  const submit = () => post(sessionPath(id, "/rollback"), { checkpoint: chosen() }).then(() => toast("Rolled back"));
  openDialog({ title: `Roll back ${id}`, content: [note, element], action: "Roll back", submit });
}

function openDelete(id, remove) {
  const content = h("p", "Its model, history and checkpoints are deleted for good, and its feed is cut off.");
  async function submit() {
    await remove();
    toast(`Deleted ${id}`);
    location.hash = fleetLink();
  }
  openDialog({ title: `Delete ${id}?`, content, action: "Delete", submit, danger: true });
}

export function actions(recording, signal, remove) {
  const { id } = recording;
  let session;
  const reporting = (work) => () => work().catch(({ message }) => toast(message));
  const feed = (files) => openFeed(session, recording, files);

  async function togglePause() {
    update(await post(sessionPath(id, session.paused ? "/resume" : "/pause")));
  }

  function update(latest) {
    session = latest;
    fill(pause, session.paused ? "Resume learning" : "Pause learning");
  }

  const pause = button("", reporting(togglePause));
  claimDrops("Drop a log file to feed it to this session", feed, signal);
  const element = h(
    ".tools.actions",
    may("feed") && fileButton("Feed a log…", feed),
    may("admin") && [
      pause,
      button(
        "Roll back…",
        reporting(() => openRollback(id)),
      ),
    ],
    button("Export…", () => openExport(id)),
    may("admin") && button("Delete…", () => openDelete(id, remove), { class: "risky" }),
  );
  return { element, update };
}
