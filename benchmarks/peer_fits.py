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

from benchmarks.auto_peers import PEERS
from benchmarks.records import Record

FOLDER = Path(platformdirs.user_cache_dir("thetahat-benchmarks"))
_SCRIPT = Path(__file__).with_name("auto_peers.py")
_PACKAGES = ("jax-sysid==1.1.0", "sysidentpy==0.9.0", "padasip==1.2.2")
# For one peer on one record.
_MOST_SECONDS = 300
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}


def _python() -> Path:
    python, ready = FOLDER / "peers" / "bin" / "python", FOLDER / "peers" / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", FOLDER / "peers"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES], check=True)
        ready.touch()
    return python


def _fits(peer: str, record: Record) -> list[dict[str, float]]:
    kept = FOLDER / f"{peer}-{hashlib.sha256(_SCRIPT.read_bytes() + record.y.tobytes()).hexdigest()[:16]}.json"
    if not kept.exists():
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, **record._asdict())
            command, environment = [_python(), _SCRIPT, peer, file.name], os.environ | _ONE_THREAD
            try:
                printed = subprocess.check_output(command, env=environment, timeout=_MOST_SECONDS)
            except subprocess.TimeoutExpired as expired:
                printed = expired.output or b""
        kept.write_text(json.dumps([json.loads(line) for line in printed.splitlines() if line.startswith(b"{")]))
    return json.loads(kept.read_text())


def peer_fits(record: Record) -> dict[str, tuple[float, float]]:
    """Each peer's best free-run RMSE and the CPU seconds of that fit. NaN if it finished none in time."""
    unfinished = {"error": np.nan, "seconds": np.nan}
    best = {peer: min(_fits(peer, record), key=lambda fit: fit["error"], default=unfinished) for peer in PEERS}
    return {peer: (record.unit * fit["error"], fit["seconds"]) for peer, fit in best.items()}
