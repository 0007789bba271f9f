"""One server for the tests that neither stop it nor need options."""

import secrets

import httpx
import pytest

from tests.service.support import SPEC
from thetahat.clients import Client
from thetahat.service.server import running
from thetahat.service.settings import Settings


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with running(Settings(port=0, data_dir=tmp_path_factory.mktemp("data"))) as address:
        yield address


@pytest.fixture
def client(url):
    with Client(url) as opened:
        yield opened


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60) as opened:
        yield opened


@pytest.fixture
def car(client):
    """The id of a new session."""
    session = f"car-{secrets.token_hex(4)}"
    client.create(session, SPEC)
    return session
