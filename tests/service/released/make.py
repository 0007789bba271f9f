"""Writes what a release stores, and what it said of it, into an archive that every later release has to open.

At each release, run `python -m tests.service.released.make NAME` and commit the archive. None is ever written again.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from tests.commands import run
from tests.nats_servers import NatsServer
from tests.plants import lag, lag_spec
from tests.servers import Server
from tests.service.support import binary_frame, open_stream
from thetahat.clients import Client
from thetahat.kernels.learners import LEARNERS
from thetahat.kernels.models import MODELS

U, Y = lag(0, seconds=20)
SPECS = {
    f"{model}-{learner}": lag_spec(dt=0.1, learner={"kind": learner}, tags={"model": model})
    | ({} if model == "equations" else {"model": {"kind": model}})
    for model, learner in [("auto", "kalman"), *((model, learner) for model in MODELS for learner in LEARNERS)]
}
SPECS["literal"] = SPECS["equations-kalman"] | {"literal": True}


def teach(client, names):
    """Returns θ̂ at each session's requested checkpoint."""
    thetas = {}
    for name in names:
        client.create(name, SPECS[name.removeprefix("busy-")])
        client.post_samples(name, U[:60], Y[:60])
        client.checkpoint(name)
        thetas[name] = client.theta(name)["theta"]
        client.reset(name)
        client.post_samples(name, U[60:140], Y[60:140], cursor={"line": 140})
    return thetas


def leave_in_the_log(client, names):
    """An entry of each kind."""
    with client.fleet(names) as fleet:
        for k in range(140, 150):
            for name in names:
                fleet.send(name, U[k], Y[k])
            fleet.flush()
    for name in names:
        client.rollback(name, 1)
        with open_stream(client.url, name, "?feed=van&estimate_every=0") as socket:
            socket.send(binary_frame({"cursor": {"line": 180}}, np.c_[U, Y][150:180]))
            socket.wait_for_ack(180)
        client.pause(name)
        client.post_samples(name, U[180:], Y[180:])


def told(client, names, thetas):
    return {
        name: {
            "session": client.session(name),
            "theta": client.theta(name)["theta"],
            "history": client.history(name),
            "events": client.events(name)["events"],
            "checkpoints": client.checkpoints(name)["checkpoints"],
            "checkpoint_theta": thetas[name],
        }
        for name in names
    }


def serve_twice(server, keep):
    """Stops the server once cleanly, and kills it once while the busy sessions have samples only in the log."""
    busy = [f"busy-{name}" for name in SPECS]
    with server, Client(server.url) as client:
        thetas = teach(client, [*SPECS, *busy])
        expected = told(client, thetas, thetas)
        downloads = {name: client.download(name) for name in SPECS}
        assert server.stop() == 0
        keep()
        server.start()
        leave_in_the_log(client, busy)
        for name in busy:
            expected[name]["at_the_kill"] = client.session(name)
    return expected, downloads


def without_owner(info):
    info.uid, info.gid, info.uname, info.gname = 0, 0, "", ""
    return info


def make(archive):
    with tempfile.TemporaryDirectory() as work, NatsServer(Path(work, "nats")) as nats:
        out, server = Path(work, "out"), Server(Path(work, "one"), snapshot_seconds=1000)
        token = run("token", "create", "--scope", "admin", "--name", "only-for-tests", "--data-dir", server.data_dir)
        folder, downloads = serve_twice(server, lambda: shutil.copytree(server.data_dir, out / "stopped"))
        shutil.copytree(server.data_dir, out / "killed")
        (out / "downloads").mkdir()
        for name, download in downloads.items():
            (out / "downloads" / name).write_bytes(download)
        node = Server(Path(work, "node"), snapshot_seconds=1000, nats=nats.url, shards=2, lease_seconds=2)
        cluster, _ = serve_twice(node, lambda: None)
        nats.stop()
        shutil.copytree(nats.folder / "jetstream", out / "nats" / "jetstream")
        (out / "expected.json").write_text(json.dumps({"token": token.strip(), "folder": folder, "cluster": cluster}))
        with tarfile.open(archive, "x:xz", preset=9) as tar:
            for path in sorted(out.iterdir()):
                tar.add(path, path.name, filter=without_owner)


if __name__ == "__main__":
    make(Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"))
