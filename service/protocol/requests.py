"""Bodies of the REST calls, other than samples and specs."""

from typing import Annotated

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from thetahat.service import limits
from thetahat.service.protocol.messages import Value


class Forecast(Struct, forbid_unknown_fields=True):
    """The inputs to come: a row for each step, or a list for each input by name."""

    u: list[list[Value]] | dict[str, list[Value]]


class Reset(Struct, forbid_unknown_fields=True):
    """Without `parameters`, all that was learned is forgotten."""

    parameters: list[str] | None = None


class Amendment(Struct, forbid_unknown_fields=True):
    """A JSON merge patch: what is named is set, and null removes it. `follow: false` stops following another's feed."""

    tags: dict[str, str | None] | UnsetType | None = UNSET
    alerts: dict[str, dict[str, str | float | None] | None] | UnsetType | None = UNSET
    follow: bool | UnsetType = UNSET


class Rollback(Struct, forbid_unknown_fields=True):
    """`checkpoint` is an id from the session's list of checkpoints."""

    checkpoint: int


class OperatingPoint(Struct, forbid_unknown_fields=True):
    """Inputs and states. Each defaults to its present value."""

    u: list[float] | None = None
    x: list[float] | None = None


class NewSessions(Struct, forbid_unknown_fields=True):
    """A session of this spec for each of the ids."""

    sessions: Annotated[list[str], Meta(max_length=limits.NEW_SESSIONS)]
    spec: Annotated[Raw, Meta(extra_json_schema={"$ref": "#/components/schemas/Spec"})]
