"""A data folder as a crashed server of this format version left it, and what it should be found to hold.

When a stored format changes, raise its version number and run `python -m tests.service.data_folder`.
"""

import asyncio
import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from tests.plants import Car, car_spec
from tests.servers import Server
from tests.service.support import binary_frame, open_stream
from thetahat.clients import Client
from thetahat.service.stores.sqlite import SqliteStore, back_up
from thetahat.service.tokens import create_token

ARCHIVE = Path(__file__).with_name("data-folder.zip")
SPECS = {
    "physical": car_spec(tags={"depot": "north"}),
    "network": car_spec() | {"model": {"kind": "neural", "hidden": [3]}},
    "auto": car_spec() | {"model": {"kind": "auto"}},
}


def make():
    u, y = Car(0).drive(60)
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, Client(server.url) as client:
        token, _ = asyncio.run(create_token(SqliteStore(server.data_dir).tokens, "admin", name="for this test only"))
        for name, spec in SPECS.items():
            client.create(name, spec)
            client.post_samples(name, u[:400], y[:400], cursor={"line": 400})
        server.stop()
        server.start()
        # These stay in the log: an entry of each kind.
        client.reset("physical", ["mass"])
        client.post_samples("physical", u[400:500], y[400:500])
        with open_stream(server.url, "physical", "?feed=van") as socket:
            socket.send(binary_frame({"cursor": {"line": 600}}, np.c_[u, y][500:]))
            socket.wait_for_ack(600)
        client.pause("physical")
        expected = {name: {"session": client.session(name), "theta": client.theta(name)["theta"]} for name in SPECS}
        back_up(server.data_dir, Path(folder) / "copy")
        with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_LZMA) as archive:
            for path in sorted((Path(folder) / "copy").iterdir()):
                archive.write(path, path.name)
            archive.writestr("expected.json", json.dumps({"token": token, "sessions": expected}))


if __name__ == "__main__":
    make()
    print(f"{ARCHIVE}: {ARCHIVE.stat().st_size:,} bytes")
