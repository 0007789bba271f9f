"""Bodies of the REST calls' answers. The same classes are written as JSON and described in /openapi.json."""

from typing import Annotated, Any, TypedDict

from msgspec import Meta, Struct

from thetahat.service.sessions.checkpoints import Checkpoint
from thetahat.service.sessions.stored import Listing


def holding(schema: str) -> Meta:
    """For JSON that is already written, and is described under that name."""
    return Meta(extra_json_schema={"$ref": f"#/components/schemas/{schema}"})


class SessionDetail(Listing, kw_only=True):
    spec: Annotated[Any, holding("Spec")]
    next_seq: int
    acked: int
    cursor: Any
    cursor_seq: Annotated[int, Meta(description="How many samples there were when the cursor was stored")]


class SessionPage(Struct):
    sessions: list[Annotated[Any, holding("Listing")]]
    next: Annotated[str | None, Meta(description="Pass it as `after` for the next page")]
    total: int


class ForecastBands(Struct):
    outputs: list[str]
    mean: list[list[float | None]]
    std: list[list[float | None]]


class Events(Struct):
    events: list[Annotated[Any, holding("StoredEvent")]]
    next: Annotated[int, Meta(description="Pass it as `since` to get only later ones")]


class CheckpointList(Struct):
    checkpoints: list[Checkpoint]


class FleetParameter(Struct):
    parameter: str
    sessions: list[Annotated[Any, holding("SessionParameter")]]


class Kept(Struct):
    first: Annotated[int, Meta(description="The seq of the oldest sample that is kept")]
    next: Annotated[int, Meta(description="One more than that of the newest")]
    bytes: Annotated[int, Meta(description="What they take in the store, with their predictions")]


class Refusal(TypedDict):
    session: str
    code: str
    message: str


class CreatedSessions(Struct):
    created: int
    existing: Annotated[int, Meta(description="Those that were there already, with this spec")]
    refused: list[Refusal]
