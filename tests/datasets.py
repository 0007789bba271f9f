"""Real measurements, read in place from a folder outside the repository."""

import os
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(os.environ.get("THETAHAT_DATASETS", Path(__file__).parents[2] / "shared" / "data"))


def dataset_path(name):
    path = FOLDER / name
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{name} is not in {FOLDER}; set THETAHAT_DATASETS to the folder that holds it")
    return path


def read_columns(name):
    return np.genfromtxt(dataset_path(name), delimiter=",", names=True, deletechars="")
