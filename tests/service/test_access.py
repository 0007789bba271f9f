import asyncio
import json
import re
import subprocess

import httpx
import pytest
from fastapi import Response
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.commands import thetahat
from tests.servers import Server
from tests.service.stores.memory import MemoryStore
from tests.service.support import SPEC, Socket, open_stream
from thetahat.clients import Client, ServiceError
from thetahat.service.api.access import HostAndOrigin
from thetahat.service.app import create_app
from thetahat.service.node import Node
from thetahat.service.server import running
from thetahat.service.settings import Settings
from thetahat.service.stores.sqlite import SqliteStore
from thetahat.service.tokens import SCOPES, Keyring, create_token

PUBLIC = ["GET /healthz", "GET /readyz", "GET /openapi.json", "GET /", "GET /dashboard/{name}"]
NEEDS = {
    "read": [
        "GET /metrics",
        "GET /v1/access",
        "GET /v1/parameters/{name}",
        "GET /v1/presets",
        "GET /v1/presets/{name}",
        "GET /v1/sessions",
        "GET /v1/sessions/{id}",
        "GET /v1/sessions/{id}/checkpoints",
        "GET /v1/sessions/{id}/diagnostics",
        "GET /v1/sessions/{id}/events",
        "GET /v1/sessions/{id}/export",
        "GET /v1/sessions/{id}/response",
        "GET /v1/sessions/{id}/linear-model",
        "GET /v1/sessions/{id}/history",
        "GET /v1/sessions/{id}/kept",
        "GET /v1/sessions/{id}/samples",
        "GET /v1/sessions/{id}/snapshot",
        "GET /v1/sessions/{id}/theta",
        "GET /v1/sessions/{id}/trace",
        "POST /v1/sessions/{id}/forecast",
        "POST /v1/sessions/{id}/linearization",
        "SOCKET /v1/watch",
    ],
    "feed": [
        "POST /v1/sessions",
        "PUT /v1/sessions/{id}",
        "POST /v1/logs",
        "POST /v1/sessions/{id}/log",
        "POST /v1/sessions/{id}/samples",
        "SOCKET /v1/fleet",
        "SOCKET /v1/sessions/{id}/stream",
    ],
    "admin": [
        "DELETE /v1/sessions/{id}",
        "PATCH /v1/sessions/{id}",
        "POST /v1/sessions/{id}/checkpoints",
        "POST /v1/sessions/{id}/pause",
        "POST /v1/sessions/{id}/reset",
        "POST /v1/sessions/{id}/resume",
        "POST /v1/sessions/{id}/rollback",
        "PUT /v1/sessions/{id}/snapshot",
    ],
}
GUARDED = [route for routes in NEEDS.values() for route in routes]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def status_of(http, route, headers, session="a-1"):
    method, path = route.split()
    path = re.sub(r"{\w+}", session, path)
    if method != "SOCKET":
        return http.request(method, path, headers=headers).status_code
    try:
        Socket(str(http.base_url), path, additional_headers=headers).close()
    except InvalidStatus as refusal:
        return refusal.response.status_code
    return 101


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A server that needs tokens, and one of each kind."""
    folder = tmp_path_factory.mktemp("locked")
    kinds = {scope: (scope, "") for scope in SCOPES} | {"a only": ("admin", "a-")}
    tokens = {key: asyncio.run(create_token(SqliteStore(folder).tokens, *kind))[0] for key, kind in kinds.items()}
    with (
        running(Settings(port=0, data_dir=folder, require_token=True)) as url,
        httpx.Client(base_url=url, trust_env=False, verify=False) as http,
    ):
        yield http, tokens, folder


def routes_of(router):
    for route in router.routes:
        if included := getattr(route, "original_router", None):
            yield from routes_of(included)
        else:
            methods = getattr(route, "methods", None) or ["GET" if hasattr(route, "routes") else "SOCKET"]
            yield from (f"{method} {route.path_format}" for method in methods if method != "HEAD")


def test_the_table_has_every_route_and_socket():
    store = MemoryStore()
    app = create_app(Node(store, Settings()), Keyring(store.tokens, True, None))
    assert sorted(routes_of(app)) == sorted(PUBLIC + GUARDED)


@pytest.mark.parametrize("held", [None, *SCOPES])
def test_each_route_lets_in_its_scope_and_those_above(locked, held):
    http, tokens, _ = locked
    headers = bearer(tokens[held]) if held else {}
    for needed, routes in ({None: PUBLIC} | NEEDS).items():
        rank = [None, *SCOPES].index
        refusal = None if rank(held) >= rank(needed) else 403 if held else 401
        for route in routes:
            status = status_of(http, route, headers)
            assert status == refusal if refusal else status not in (401, 403, 500), route


def test_many_sessions_are_created_only_within_the_tokens_prefix(locked):
    http, tokens, _ = locked
    body = {"sessions": ["a-many", "b-many"], "spec": SPEC}
    assert http.post("/v1/sessions", json=body, headers=bearer(tokens["a only"])).status_code == 403
    assert status_of(http, "GET /v1/sessions/{id}", bearer(tokens["admin"]), "a-many") == 404


def test_a_wrong_token_and_a_token_in_the_url_are_refused(locked):
    http, tokens, _ = locked
    assert status_of(http, "GET /v1/sessions", bearer(tokens["admin"][:-1])) == 401
    assert status_of(http, f"SOCKET /v1/watch?token={tokens['admin']}", {}) == 401


def test_a_clients_token_in_the_servers_environment_keeps_its_scope_and_can_be_revoked(tmp_path):
    async def check():
        store = SqliteStore(tmp_path).tokens
        token, grant = await create_token(store, "read")
        keyring = Keyring(store, True, token)
        await keyring.read()
        assert (await keyring.identify(token)).scope == "read"
        await store.save(grant.id, None)
        await keyring.read()
        with pytest.raises(ServiceError, match="revoked"):
            await keyring.identify(token)

    asyncio.run(check())


@pytest.mark.parametrize(("host", "status"), [("192.0.2.1:8000", 204), ("proxy.test", 204), ("192.0.2.2:8000", 403)])
def test_behind_a_proxy_the_server_also_answers_to_its_own_address(host, status):
    guard = HostAndOrigin(Response(status_code=204), Settings(host="192.0.2.1", allowed_hosts=["proxy.test"]))
    scope, sent = (
        {"type": "http", "server": ("192.0.2.1", 8000), "headers": [(b"host", host.encode())]},
        asyncio.Queue(),
    )
    asyncio.run(guard(scope, None, sent.put))
    assert sent.get_nowait()["status"] == status


def test_a_prefix_confines_a_token_everywhere(locked):
    http, tokens, _ = locked
    url, headers = str(http.base_url), bearer(tokens["a only"])
    with Client(url, tokens["admin"]) as admin, Client(url, tokens["a only"]) as confined:
        admin.create("b-1", SPEC)
        confined.create("a-2", SPEC)
        for route in [route for route in GUARDED if "{id}" in route] + [
            "SOCKET /v1/watch?session={id}",
            "GET /metrics",
        ]:
            assert status_of(http, route, headers, "b-1") == 403, route
        name = next(iter(admin.theta("b-1")["parameters"]))
        for answer in (confined.sessions(), confined.parameter(name), next(confined.watch())):
            assert [one["id"] for one in answer["sessions"]] == ["a-2"]
        for call in (
            lambda: confined.fleet(["b-1"]),
            lambda: confined.sessions(prefix="b"),
            lambda: confined.create("a-3", SPEC, start_from="b-1"),
            lambda: confined.create("a-3", SPEC, replay_from="b-1"),
        ):
            with pytest.raises(ServiceError, match="start with 'a-'"):
                call()


def test_a_browser_offers_its_token_as_a_subprotocol(locked):
    http, tokens, _ = locked
    with Socket(str(http.base_url), "/v1/watch", subprotocols=["thetahat", f"bearer.{tokens['read']}"]) as socket:
        assert (socket.raw.subprotocol, socket.next()["type"]) == ("thetahat", "summary")


def test_the_token_command_works_on_a_running_server_and_revoking_closes_sockets(locked):
    http, _, folder = locked
    url = str(http.base_url)
    token = thetahat("token", "create", "--scope", "feed", "--name", "van", "--data-dir", folder).stdout.strip()
    assert http.put("/v1/sessions/van", json=SPEC, headers=bearer(token)).status_code == 201
    listed = thetahat("token", "list", "--data-dir", folder).stdout
    assert token not in listed
    assert not any(token.encode() in path.read_bytes() for path in folder.glob("tokens*"))
    with open_stream(url, "van", additional_headers=bearer(token)) as socket:
        token_id = next(line.split()[0] for line in listed.splitlines() if line.endswith("van"))
        assert thetahat("token", "revoke", token_id, "--data-dir", folder).returncode == 0
        assert socket.expect("error")["code"] == "unauthorized"
        with pytest.raises(ConnectionClosed):
            socket.next()
    assert status_of(http, "GET /v1/sessions", bearer(token)) == 401


@pytest.mark.parametrize("origin", ["http://other.example", "null", "http://127.0.0.1:1", "http://localhost.example"])
def test_a_foreign_origin_is_refused_on_every_route_and_socket(http, origin):
    assert {status_of(http, route, {"Origin": origin}) for route in PUBLIC + GUARDED} == {403}


def test_loopback_needs_no_token_but_only_answers_to_its_own_names(http, url):
    assert status_of(http, "SOCKET /v1/watch", {"Origin": url}) == 101
    for host, status in {"localhost:1": 200, "[::1]:80": 200, "other.example": 403, "127.0.0.1.example": 403}.items():
        assert http.get("/v1/sessions", headers={"Host": host, "Origin": f"http://{host}"}).status_code == status
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade |= {"Sec-WebSocket-Key": "A" * 22 + "==", "Host": "other.example"}
    assert http.get("/v1/watch", headers=upgrade).status_code == 403


@pytest.mark.parametrize("options", [{"host": "0.0.0.0"}, {"host": "::"}, {"allowed_hosts": "fleet.example"}])
def test_any_way_in_from_outside_needs_tokens(options):
    assert Settings(**options).tokens_required


def test_a_server_that_needs_a_token_makes_one_says_where_and_logs_it_nowhere(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    options = {"allowed_host": "fleet.example", "ssl_certfile": certificate, "ssl_keyfile": key, "log_level": "debug"}
    with Server(tmp_path, **options) as server:
        path = server.data_dir / "admin-token"
        token = path.read_text().strip()
        assert (str(path) in server.log, path.stat().st_mode & 0o077) == (True, 0)
        with Client(server.url, token, verify=certificate) as client:
            assert client.stream("car", SPEC).update([1, 2], [3]).shape == (1,)
        for options, words in (({"verify": certificate}, "needs a token"), ({"token": token}, "CERTIFICATE_VERIFY")):
            with Client(server.url, **options) as client, pytest.raises(ServiceError, match=words):
                client.sessions()
        server.stop()
    assert token not in server.log
    assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"info", "warning"}
