import pytest

from tests.servers import Server
from thetahat.clients import Client


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client
