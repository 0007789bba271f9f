"""The predictions for several sessions, as one message of the fleet socket."""

from typing import Any

import numpy as np
from msgspec import Struct

from thetahat.service.protocol import frames
from thetahat.service.protocol.messages import encode
from thetahat.service.sessions.arrays import Learned
from thetahat.service.sessions.session import Session
from thetahat.service.shards.ports import Outlet


class _Part(Struct, gc=False):
    session: str
    seq: int
    yhat: Any
    acked: int


class Reply:
    def __init__(self, binary: bool) -> None:
        self._binary = binary
        self._names: list[str] = []
        self._seqs: list[int] = []
        self._acked: list[int] = []
        self._counts: list[int] = []
        self._yhat: list[Any] = []

    def add(self, session: Session, seq: int, yhat: Any) -> None:
        """`yhat` is an array for a binary reply, and ready for JSON otherwise."""
        self._names.append(session.id)
        self._seqs.append(seq)
        self._acked.append(session.tell())
        self._yhat.append(yhat)
        if self._binary:
            self._counts.append(len(yhat))

    def add_singles(self, names: list[str], learned: Learned) -> None:
        self._names += names
        self._seqs += (learned.reached - 1).tolist()
        self._acked += learned.acked.tolist()
        self._counts += [1] * len(names)
        self._yhat += [learned.yhat] if self._binary else learned.yhat[:, None].tolist()

    def send(self, outlet: Outlet) -> None:
        if not self._names:
            return
        if self._binary:
            header = {
                "type": "predictions",
                "sessions": self._names,
                "seq": self._seqs,
                "rows": self._counts,
                "acked": self._acked,
            }
            outlet.send(frames.pack(header, np.concatenate(self._yhat, axis=None).data), True)
        else:
            parts = list(map(_Part, self._names, self._seqs, self._yhat, self._acked))
            outlet.send(encode({"type": "predictions", "predictions": parts}))
