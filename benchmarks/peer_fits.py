"""Runs auto_peers.py in its own environment, since jax-sysid pins an old JAX. The fits are slow, so they are kept."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import platformdirs

from benchmarks.records import Record

FOLDER = Path(platformdirs.user_cache_dir("thetahat-benchmarks"))
_SCRIPT = Path(__file__).with_name("auto_peers.py")
_PACKAGES = ("jax-sysid==1.1.0", "sysidentpy==0.9.0", "padasip==1.2.2")
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}


def _python() -> Path:
    python, ready = FOLDER / "peers" / "bin" / "python", FOLDER / "peers" / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", FOLDER / "peers"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES], check=True)
        ready.touch()
    return python


def peer_fits(record: Record) -> dict[str, tuple[float, float]]:
    """Each peer's free-run RMSE and the CPU seconds of its fit."""
    kept = FOLDER / f"{hashlib.sha256(_SCRIPT.read_bytes() + record.y.tobytes()).hexdigest()[:16]}.json"
    if not kept.exists():
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, **record._asdict())
            printed = subprocess.check_output([_python(), _SCRIPT, file.name], env=os.environ | _ONE_THREAD, text=True)
        kept.write_text(printed.splitlines()[-1])
    return {name: (record.unit * error, seconds) for name, (error, seconds) in json.loads(kept.read_text()).items()}
