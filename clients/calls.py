"""The REST calls, written once for both clients. Answers are the JSON bodies, as plain dicts."""

import tomllib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import quote

import msgspec

from thetahat.clients.address import Address
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.messages import check_session_id
from thetahat.service.protocol.rows import check_seconds

if TYPE_CHECKING:
    import httpx

Answer = TypeVar("Answer")


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON")


def _numbers(**given: Any) -> dict[str, Any]:
    """For a query, which takes lists but not arrays."""
    return {key: values.tolist() if hasattr(values, "tolist") else values for key, values in given.items()}


def session_path(session: str, tail: str = "") -> str:
    return f"/v1/sessions/{check_session_id(session)}{tail}"


class Calls(ABC, Generic[Answer]):
    _address: Address

    @abstractmethod
    def _send(self, request: dict[str, Any]) -> Answer: ...

    def _call(self, method: str, path: str, body: Any = None, **query: Any) -> Answer:
        request: dict[str, Any] = {
            "method": method,
            "url": path,
            "params": {k: v for k, v in query.items() if v is not None},
        }
        if isinstance(body, bytes):
            request |= {"content": body, "headers": {"Content-Type": "application/octet-stream"}}
        elif isinstance(body, str):
            request |= {"content": body.encode(), "headers": {"Content-Type": "application/toml"}}
        elif body is not None:
            content = msgspec.json.encode(body, enc_hook=_plain)
            request |= {"content": content, "headers": {"Content-Type": "application/json"}}
        return self._send(request)

    def _read(self, response: "httpx.Response") -> Any:
        if not response.is_success:
            raise self._address.refusal(response.status_code, response.content)
        kind = response.headers.get("content-type", "")
        if kind.startswith("application/json") and response.content:
            return msgspec.json.decode(response.content)
        return response.text if kind.startswith("text/") else response.content or None

    @staticmethod
    def _not_ready(error: ServiceError) -> bool:
        if not error.passing:
            raise error
        return False

    @property
    def url(self) -> str:
        """The server's address."""
        return self._address.url

    def create(
        self,
        session: str,
        spec: Any,
        *,
        start_from: str | None = None,
        replay_from: str | None = None,
        follow: bool = False,
    ) -> Answer:
        """Creates a session from a dict, a Spec or TOML text, or finds that it exists with that spec.

        With `replay_from`, the server goes on to teach it that session's kept samples and, with `follow`, its new ones.
        """
        query = {"start_from": start_from, "replay_from": replay_from, "follow": follow or None}
        return self._call("PUT", session_path(session), spec, **query)

    def create_many(self, sessions: Iterable[str], spec: Any) -> Answer:
        """Creates up to 10,000 sessions of one spec. Gives the counts `created` and `existing`, and the `refused`."""
        spec = tomllib.loads(spec) if isinstance(spec, str) else spec
        return self._call("POST", "/v1/sessions", {"sessions": list(sessions), "spec": spec})

    def amend(
        self, session: str, *, tags: Mapping[str, Any] | None = None, alerts: Mapping[str, Any] | None = None
    ) -> Answer:
        """Sets the named tags and alerts, removes those whose value is None, and keeps all else."""
        patch = {key: dict(value) for key, value in (("tags", tags), ("alerts", alerts)) if value is not None}
        return self._call("PATCH", session_path(session), patch)

    def stop_following(self, session: str) -> Answer:
        """Ends what `follow` began, so that the session can have a feed of its own."""
        return self._call("PATCH", session_path(session), {"follow": False})

    def kept(self, session: str) -> Answer:
        """Which samples are kept: from seq `first` to before `next`."""
        return self._call("GET", session_path(session, "/kept"))

    def samples(
        self,
        session: str,
        *,
        format: str = "parquet",
        since: int = 0,
        until: int | None = None,
        predictions: bool = False,
    ) -> Answer:
        """The kept samples from seq `since` to before `until`, as the bytes of a Parquet file or as CSV text."""
        query = {"format": format, "since": since, "until": until, "predictions": predictions}
        return self._call("GET", session_path(session, "/samples"), **query)

    def session(self, session: str) -> Answer:
        """A session's listing, its spec, and how many samples it has."""
        return self._call("GET", session_path(session))

    def sessions(
        self,
        *,
        prefix: str | None = None,
        tag: str | Sequence[str] | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Answer:
        """One page. Pass its `next` as `after` for the following one. A tag is "key" or "key:value"."""
        return self._call("GET", "/v1/sessions", prefix=prefix, tag=tag, after=after, limit=limit)

    def delete(self, session: str) -> Answer:
        """Removes a session with its history, checkpoints and samples."""
        return self._call("DELETE", session_path(session))

    def post_samples(
        self, session: str, u: Any, y: Any, t: Any = None, learn: Any = True, seq: int | None = None, cursor: Any = None
    ) -> Answer:
        """Answers with the predictions once the samples are durable. With `seq` it is safe to repeat."""
        check_seconds(t)
        body = {"u": u, "y": y, "t": t, "learn": learn, "seq": seq, "cursor": cursor}
        return self._call("POST", session_path(session, "/samples"), body)

    def theta(self, session: str) -> Answer:
        """Each parameter's value, std and verdict, and the verdict on the whole model."""
        return self._call("GET", session_path(session, "/theta"))

    def diagnostics(self, session: str) -> Answer:
        """Excitation, fit, counts, flaws and the states of the alerts."""
        return self._call("GET", session_path(session, "/diagnostics"))

    def forecast(self, session: str, u: Any) -> Answer:
        """`u` has a row for each step, or a list for each input by name."""
        return self._call("POST", session_path(session, "/forecast"), {"u": dict(u) if isinstance(u, Mapping) else u})

    def history(
        self, session: str, *, parameter: str | Sequence[str] | None = None, since: int = 0, format: str = "json"
    ) -> Answer:
        """With format="csv" the answer is text."""
        return self._call("GET", session_path(session, "/history"), parameter=parameter, since=since, format=format)

    def trace(self, session: str, *, since: int = 0, until: int | None = None, points: int | None = None) -> Answer:
        """Samples with their predictions, thinned: the recent ones or, with `until`, any range of the kept ones."""
        return self._call("GET", session_path(session, "/trace"), since=since, until=until, points=points)

    def events(self, session: str, since: int = 0) -> Answer:
        """The last 500 events, from index `since` on."""
        return self._call("GET", session_path(session, "/events"), since=since)

    def export(self, session: str, format: str | None = None, *, single: bool = False) -> Answer:
        """The model with its verdicts; or the bytes of "c" (a ZIP; `single` for float), "fmu", "mat" or "estimator"."""
        return self._call("GET", session_path(session, "/export"), format=format, float=single or None)

    def response(
        self,
        session: str,
        hz: Any = None,
        seconds: float | None = None,
        *,
        u: Any = None,
        x: Any = None,
        points: int | None = None,
    ) -> Answer:
        """Frequency and step responses with their stds, near the inputs `u` and the state `x`."""
        query = _numbers(hz=hz, u=u, x=x)
        return self._call("GET", session_path(session, "/response"), seconds=seconds, points=points, **query)

    def linear_model(self, session: str, *, continuous: bool = False, u: Any = None, x: Any = None) -> Answer:
        """A, B, C and D of the least order, with each input's dead time apart."""
        return self._call("GET", session_path(session, "/linear-model"), continuous=continuous, **_numbers(u=u, x=x))

    def linearize(self, session: str, u: Any = None, x: Any = None) -> Answer:
        """A, B, C and D for one step, at the inputs `u` and the state `x`; by default, the present ones."""
        return self._call("POST", session_path(session, "/linearization"), {"u": u, "x": x})

    def reset(self, session: str, parameters: str | Sequence[str] | None = None) -> Answer:
        """Forgets all that was learned, or only the named parameters."""
        parameters = [parameters] if isinstance(parameters, str) else parameters
        return self._call("POST", session_path(session, "/reset"), {"parameters": parameters})

    def pause(self, session: str) -> Answer:
        """Stops learning. Samples are still accepted and predicted."""
        return self._call("POST", session_path(session, "/pause"))

    def resume(self, session: str) -> Answer:
        """Starts learning again after `pause`."""
        return self._call("POST", session_path(session, "/resume"))

    def checkpoints(self, session: str) -> Answer:
        """The earlier states that `rollback` can go back to."""
        return self._call("GET", session_path(session, "/checkpoints"))

    def checkpoint(self, session: str) -> Answer:
        """Makes one now."""
        return self._call("POST", session_path(session, "/checkpoints"))

    def rollback(self, session: str, checkpoint: int) -> Answer:
        """Goes back to the checkpoint with this id. It makes a checkpoint first, so it can be undone."""
        return self._call("POST", session_path(session, "/rollback"), {"checkpoint": checkpoint})

    def download(self, session: str) -> Answer:
        """The whole session as bytes, for `upload`."""
        return self._call("GET", session_path(session, "/snapshot"))

    def upload(self, session: str, download: bytes) -> Answer:
        """Creates a session from the bytes that `download` gave."""
        return self._call("PUT", session_path(session, "/snapshot"), download)

    def parameter(self, name: str, *, prefix: str | None = None, tag: str | Sequence[str] | None = None) -> Answer:
        """One parameter in every session that has it."""
        return self._call("GET", f"/v1/parameters/{quote(name, safe='')}", prefix=prefix, tag=tag)

    def presets(self) -> Answer:
        """The names of the ready-made specs."""
        return self._call("GET", "/v1/presets")

    def preset(self, name: str) -> Answer:
        """A ready-made spec, as TOML text that `create` takes."""
        return self._call("GET", f"/v1/presets/{quote(name, safe='')}")
