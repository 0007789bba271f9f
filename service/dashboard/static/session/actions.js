// The buttons that steer a session. Each is offered only to a token that may use it.

import { fleetLink } from "../address.js";
import { may, post, sessionPath } from "../api.js";
import { openDialog } from "../dialog.js";
import { button, fill, h, toast } from "../dom.js";
import { claimDrops, fileButton } from "../files/drops.js";
import { openFeed } from "../files/feed.js";
import { openExport } from "./export.js";
import { openRollback } from "./rollback.js";
import { openTrial } from "./trial.js";

function openDelete(id, remove) {
  const content = h("p", "Its model, history, samples and checkpoints are deleted for good, and its feed is cut off.");
  async function submit() {
    await remove();
    toast(`Deleted ${id}`);
    location.hash = fleetLink();
  }
  openDialog({ title: `Delete ${id}?`, content, action: "Delete", submit, danger: true });
}

export function actions(recording, timeline, signal, remove) {
  const { id } = recording;
  let session, estimate;
  const feed = (files) => openFeed(session, recording, files);

  function togglePause() {
    post(sessionPath(id, session.paused ? "/resume" : "/pause")).then(
      (answer) => update({ session: answer, estimate }),
      ({ message }) => toast(message),
    );
  }

  function update(message) {
    ({ session, estimate } = message);
    fill(pause, session.paused ? "Resume learning" : "Pause learning");
    trial.hidden = !session.samples;
  }

  const pause = button("", togglePause);
  const trial = button("Try another model…", () => openTrial(session));
  claimDrops("Drop a log file to feed it to this session", feed, signal);
  const element = h(
    ".tools.actions",
    may("feed") && [fileButton("Feed a log…", feed), trial],
    may("admin") && [pause, button("Roll back…", () => openRollback(recording, timeline.dt))],
    button("Export…", () => openExport(id, estimate)),
    may("admin") && button("Delete…", () => openDelete(id, remove), { class: "risky" }),
  );
  return { element, update };
}
