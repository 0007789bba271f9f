"""A spec as it comes in a request."""

import tomllib

from pydantic_core import from_json

from thetahat.kernels.spec import Spec


def read_spec(body: bytes, toml: bool) -> Spec:
    try:
        given = tomllib.loads(body.decode("utf-8-sig")) if toml else from_json(body.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError("The spec is nested too deeply") from None
    except ValueError as error:
        hint = "" if toml else ". For TOML, send Content-Type: application/toml"
        raise ValueError(f"The spec is not valid {'TOML' if toml else 'JSON'}: {error}{hint}") from None
    return Spec.model_validate(given)
