import json
import zipfile

import pytest

from tests.service.data_folder import ARCHIVE
from thetahat.clients import Client
from thetahat.service.server import running
from thetahat.service.settings import Settings


def test_a_data_folder_of_this_format_version_opens(tmp_path):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    settings = Settings(port=0, data_dir=tmp_path, require_token=True)
    with running(settings) as url, Client(url, expected["token"]) as client:
        assert [one["id"] for one in client.sessions()["sessions"]] == sorted(expected["sessions"])
        for name, then in expected["sessions"].items():
            now = client.session(name)
            for key in ("epoch", "tags", "next_seq", "cursor", "cursor_seq", "paused"):
                assert now[key] == then["session"][key]
            # The log is replayed by today's kernels on this processor, so the last digits may differ.
            assert client.theta(name)["theta"] == pytest.approx(then["theta"], rel=1e-3)
            assert client.history(name)["samples"][-1] == now["next_seq"]
            client.rollback(name, client.checkpoints(name)["checkpoints"][0]["id"])
            assert client.post_samples(name, [400.0], [20.0])["acked"] == now["next_seq"] + 1
