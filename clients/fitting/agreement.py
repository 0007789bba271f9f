"""Whether the files of a fit, each taken alone, give the same parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

#: Files that agree differ this much by chance. For two, that is 3 combined std.
CHANCE = 0.0027


def agreement(files: Sequence[dict[str, Any]]) -> dict[str, bool | None]:
    """From each file's estimates by name. None where they are alike, but fewer than two are trusted."""
    from scipy.special import chdtri

    verdicts: dict[str, bool | None] = {}
    for name in files[0]:
        usable = [own[name] for own in files if own[name]["status"] != "invalid" and own[name]["std"]]
        if len(usable) < 2:
            verdicts |= {name: None} if any(own[name]["std"] != 0 for own in files) else {}
            continue
        values, stds = np.array([[estimate["value"], estimate["std"]] for estimate in usable]).T
        # Data without noise leave error bars as small as the rounding.
        weights = np.maximum(stds, 1e-9 * np.abs(values).max()) ** -2.0
        scatter = weights @ (values - np.average(values, weights=weights)) ** 2
        trusted = sum(estimate["status"] == "trusted" for estimate in usable)
        verdicts[name] = False if scatter > chdtri(len(usable) - 1, CHANCE) else trusted > 1 or None
    return verdicts
