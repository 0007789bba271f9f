"""Changes to a spec's tags and alerts, as a JSON merge patch (RFC 7396)."""

from typing import Any

from thetahat.kernels.spec import Spec

AMENDABLE = ("tags", "alerts")


def _merged(present: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    present = present if isinstance(present, dict) else {}
    merged = present | {key: _merged(present.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def amended(spec: Spec, patch: dict[str, Any]) -> dict[str, Any]:
    """The spec's tags and alerts after the patch."""
    return {key: {} for key in AMENDABLE} | _merged(spec.model_dump(include=set(AMENDABLE)), patch)
