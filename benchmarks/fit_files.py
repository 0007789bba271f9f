"""`thetahat fit` on large files, as a whole process, beside Vowpal Wabbit on the same rows.

`python -m benchmarks.fit_files` runs the small file alone.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.rows import Row, print_rows
from tests.log_writers import WRITERS

ROWS = 5_000_000
THETA = [1.5, -2.0, 0.5, 3.0]
INPUTS = ["a", "b", "c", "d"]
FIT = [sys.executable, "-m", "thetahat.clients.cli", "fit", "--json", "--model", "regression", "--output", "y"]
FIT += [word for name in INPUTS for word in ("--input", name)]
# Linux counts the memory of the process that forked toward its child's peak, so a small one starts the work.
LAUNCH = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"
# An installed package has its bytecode, so a checkout must not be compiled at each run.
ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}


class Run(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


def run(command: list[str]) -> Run:
    start = time.perf_counter()
    output = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCH, *command], check=True, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT
    )
    seconds = time.perf_counter() - start
    printed, _, peak = output.stdout.strip().rpartition("\n")
    return Run(seconds, int(peak) / (1e6 if sys.platform == "darwin" else 1e3), printed)


def fit(path: Path) -> Run:
    result = run([*FIT, os.fspath(path)])
    np.testing.assert_allclose(json.loads(result.printed)["theta"][:4], THETA, atol=0.05)
    return result


def regression(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    u = random.normal(size=(rows, 4)).round(4)
    return pl.DataFrame(u, INPUTS).with_columns(y=(u @ THETA + random.normal(0, 0.1, rows)).round(4))


def vowpal_wabbit(table: pl.DataFrame, path: Path) -> list[str]:
    """Writes the rows in its format, and returns the command that learns them."""
    examples = table.select(pl.format("{} | a:{} b:{} c:{} d:{}", "y", *INPUTS))
    examples.write_csv(path, include_header=False, quote_style="never")
    code = f"import vowpalwabbit as vw; vw.Workspace(arg_list=['--quiet', '-d', {str(path)!r}]).finish()"
    return [sys.executable, "-c", code]


def small_file() -> Row:
    table, imports = regression(1000), [sys.executable, "-c", "import numba, polars, pydantic.main, typer"]
    with tempfile.TemporaryDirectory() as name:
        table.write_csv(path := Path(name, "rows.csv"))
        vw = vowpal_wabbit(table, Path(name, "rows.vw"))
        rounds = [(fit(path), run(vw), run(imports)) for _ in range(6)]
    ours, peer, floor = (min(runs).seconds for runs in zip(*rounds, strict=True))
    work, limit = "fit, four-input regression, 1,000 rows of CSV, whole process", f"its libraries load in {floor:.2f} s"
    return Row(work, f"{ours:.2f} s", f"Vowpal Wabbit {peer:.2f} s", "0.6 s", ours < 0.6, limit)


def measure() -> Iterator[Row]:
    yield small_file()
    table = regression(ROWS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for rows in (ROWS // 5, ROWS):
            table.head(rows).write_csv(folder / f"{rows}.csv")
        vw = vowpal_wabbit(table, folder / "rows.vw")

        rounds = [(fit(folder / f"{ROWS}.csv"), run(vw)) for _ in range(3)]
        ours, peer = map(min, zip(*rounds, strict=True))
        ratio = peer.seconds / ours.seconds
        work = f"The same on {ROWS:,} rows"
        yield Row(work, f"{ours.seconds:.2f} s ({ratio:.1f}×)", f"Vowpal Wabbit {peer.seconds:.2f} s", "2×", ratio >= 2)
        fifth = fit(folder / f"{ROWS // 5}.csv")
        memory = f"{fifth.megabytes:.0f} and {ours.megabytes:.0f} MB"
        yield Row(
            f"Its peak memory at {ROWS // 5:,} and {ROWS:,} rows",
            memory,
            "",
            "flat",
            ours.megabytes < 1.15 * fifth.megabytes,
        )

        timed = table.head(ROWS // 5).with_columns(t=pl.int_range(pl.len()) / 100)
        dated = timed.with_columns(t=pl.from_epoch((pl.col("t") * 1000 + 1.8e12).round().cast(pl.Int64), "ms"))
        timed.write_parquet(folder / "rows.parquet")
        timed.write_csv(folder / "commas.csv", separator=";", decimal_comma=True)
        dated.write_csv(folder / "dates.csv")
        timed.write_ndjson(folder / "rows.jsonl")
        timed.unpivot(index="t").sort("t", maintain_order=True).write_csv(folder / "long.csv")
        kinds = {
            "rows.parquet": "Parquet",
            "commas.csv": "CSV with decimal commas",
            "dates.csv": "CSV with ISO dates",
            "long.csv": "CSV with a line for each signal",
            "rows.jsonl": "JSON Lines",
        }
        for file, kind in kinds.items():
            yield Row(f"The same on {ROWS // 5:,} samples of {kind}", f"{fit(folder / file).seconds:.2f} s")
        yield from binary_formats(timed, folder)


def binary_formats(table: pl.DataFrame, folder: Path) -> Iterator[Row]:
    sizes = (1000, 200_000)
    kinds = {".mat": "MAT", ".xlsx": "Excel", ".tdms": "TDMS", ".ulg": "ULog", ".bag": "a ROS bag", ".mcap": "MCAP"}
    for suffix, kind in kinds.items():
        for rows in sizes:
            WRITERS[suffix](folder / f"{rows}{suffix}", {c.name: c.to_numpy() for c in table.head(rows)})
        small, large = (fit(folder / f"{rows}{suffix}").seconds for rows in sizes)
        yield Row(f"The same on {sizes[0]:,} and {sizes[1]:,} samples of {kind}", f"{small:.2f} and {large:.2f} s")


if __name__ == "__main__":
    print_rows([small_file()])
