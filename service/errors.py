"""The one error that crosses the wire."""

from typing import Any

STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "bad_seq": 409,
    "taken_over": 409,
    "session_failed": 409,
    "too_large": 413,
    "bad_message": 422,
    "bad_spec": 422,
    "bad_request": 422,
    "limit_reached": 429,
    "unavailable": 503,
    "unreachable": 503,
}


class ServiceError(RuntimeError):
    """A refusal: `code` is for programs, the text for people, and `details` are further fields of its message."""

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.details = details

    @property
    def status(self) -> int:
        """The HTTP status that goes with `code`."""
        return STATUS.get(self.code, 400)

    @property
    def passing(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status == 503

    def body(self) -> dict[str, Any]:
        """The error as it is sent in JSON."""
        return {"type": "error", "code": self.code, "message": str(self), **self.details}

    @classmethod
    def from_body(cls, body: dict[str, Any]) -> "ServiceError":
        """The error that `body` describes."""
        return cls(**{key: value for key, value in body.items() if key != "type"})


def explain(error: Exception) -> str:
    """One line for a user. pydantic's own text repeats the input and links to its manual."""
    from pydantic import ValidationError

    from thetahat.kernels.mistakes import described

    if isinstance(error, ValidationError):
        return described(error)
    return str(error) or type(error).__name__
