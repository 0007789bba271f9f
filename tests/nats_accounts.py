"""An operator, an account and a user, as NATS's own tool `nsc` would make them."""

import base64
import json
import os

import nkeys


def _pair(kind):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind))


def _jwt(issuer, subject, **claims):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "nats": claims | {"version": 2}}
    signed = b".".join(part(json.dumps(one).encode()) for one in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return (signed + b"." + part(issuer.sign(signed))).decode()


def operator_and_user():
    """Returns a server's configuration, and the text of a .creds file that it accepts."""
    operator, user = _pair(nkeys.PREFIX_BYTE_OPERATOR), _pair(nkeys.PREFIX_BYTE_USER)
    system, account = _pair(nkeys.PREFIX_BYTE_ACCOUNT), _pair(nkeys.PREFIX_BYTE_ACCOUNT)
    messages = dict.fromkeys(("subs", "data", "payload"), -1)
    storage = dict.fromkeys(("mem_storage", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        key.public_key.decode(): _jwt(operator, key, type="account", limits=messages | {"conn": -1} | more)
        for key, more in ((system, {}), (account, storage))
    }
    config = f"""
        operator: "{_jwt(operator, operator, type="operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload: {json.dumps(accounts)}
    """
    sections = {"NATS USER JWT": _jwt(account, user, type="user", **messages), "USER NKEY SEED": user.seed.decode()}
    return config, "".join(
        f"-----BEGIN {name}-----\n{text}\n------END {name}------\n" for name, text in sections.items()
    )
