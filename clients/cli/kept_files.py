"""Sessions that stand in for files: their kept samples are downloaded, and read like any log."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from thetahat.clients.reading.request import Request
from thetahat.kernels.spec import Spec
from thetahat.service.limits import SESSION_ID


class KeptFiles(ExitStack):
    """The downloads last until it is closed."""

    def __init__(self, url: str | None) -> None:
        super().__init__()
        self._url = url
        self.sessions: dict[str, str] = {}  # by the place of their download
        self._spec: Spec | None = None

    def locations(self, names: Sequence[str]) -> list[str]:
        return [self._download(name) if self._is_session(name) else name for name in names]

    def _is_session(self, name: str) -> bool:
        """Without --url, a name with an ending such as .csv is taken for a file that is missing."""
        could_be = re.fullmatch(SESSION_ID, name) and not Path(name).exists()
        return bool(could_be and (self._url or not re.search(r"\.[A-Za-z]\w*$|^[a-z]*can\d+$", name)))

    def _download(self, session: str) -> str:
        import polars as pl

        from thetahat.clients import Client, ServiceError

        path = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="thetahat-"))) / session.replace(":", "-")
        try:
            with Client(self._url) as client:
                self._spec = self._spec or Spec.model_validate(client.session(session)["spec"])
                client.save_samples(session, whole := path.with_name("whole.download"))
        except ServiceError as error:
            raise ValueError(f"there is no file {session}, and no session's samples by that name: {error}") from None
        samples = pl.scan_parquet(whole, glob=False)
        count, timed = samples.select(pl.len(), pl.col("t").is_not_nan().any()).collect().row(0)
        if not count:
            raise ValueError(f"session {session} has no kept samples.")
        samples.drop("seq", *([] if timed else ["t"])).sink_parquet(path)
        whole.unlink()
        self.sessions[str(path)] = session
        return str(path)

    def completed(self, request: Request, locations: Sequence[str]) -> tuple[Request, Spec | None]:
        """The request, and the spec to resolve it by. What the options leave open is as in the first session."""
        if self._spec is None or locations[0] not in self.sessions:
            return request, None
        if request.spec:
            return request, None
        if not (request.inputs or request.outputs) and request.model in (None, self._spec.model.kind):
            return request, self._spec
        inputs = request.inputs or [name for name in self._spec.model_inputs if name not in request.outputs]
        outputs = request.outputs or self._spec.outputs
        model = request.model or "auto"
        return replace(request, inputs=inputs, outputs=outputs, model=model, dt=request.dt or self._spec.dt), None
