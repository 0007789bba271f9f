"""What responses and exports take to make, and what the exported C takes to run and to store."""

import tempfile
from pathlib import Path

import control
import numpy as np

from benchmarks.rows import Row, best_seconds
from tests.kernels.exports.cases import case
from tests.kernels.exports.compiled import CORTEX_M4, call, compiled, written


def _on_a_cortex_m4(estimator, folder, single):
    written(estimator, folder, single=single)
    (folder / "one.c").write_text('#include "model.h"\nmodel_model one;\n')
    call("arm-none-eabi-gcc", "-std=c99", *CORTEX_M4, "-fstack-usage", "-c", "model.c", "one.c", folder=folder)
    code, memory = (
        line.split() for line in call("arm-none-eabi-size", "model.o", "one.o", folder=folder).splitlines()[1:]
    )
    # No function calls itself, so all frames together bound the stack.
    stack = sum(int(line.split("\t")[1]) for line in (folder / "model.su").read_text().splitlines())
    return f"{int(code[0]):,} of code and constants, {int(memory[2]):,} of state, at most {stack:,} of stack"


def _sampled_band(estimator, hz, draws=100):
    """The Car's band by hand: python-control's response for each of some draws of θ."""
    export, speed = estimator.export(), 20.0
    thetas = np.random.default_rng(0).multivariate_normal(export.theta, export.covariance, draws)
    plants = (control.c2d(control.tf([1], [mass, 2 * drag * speed]), 0.1) for mass, drag, _ in thetas)
    return np.std([control.frequency_response(plant, 2 * np.pi * hz).magnitude for plant in plants], axis=0)


def measure():
    car, hz = case("car")[0], np.geomspace(0.001, 4, 200)
    ours, peer = best_seconds(lambda: car.frequency_response(hz), lambda: _sampled_band(car, hz), rounds=3)
    work = "The Car's Bode band at 200 frequencies"
    yield Row(work, f"{1e3 * ours:.1f} ms", f"python-control, 100 draws: {1e3 * peer:.0f} ms", "2×", 2 * ours < peer)
    for name in ("car", "deep network", "two outputs, auto"):
        estimator, u, y = case(name)
        jobs = {"frequency": estimator.frequency_response, "step": estimator.step_response}
        jobs |= {"linear model": estimator.linear_model}
        jobs |= {kind: lambda kind=kind, of=estimator: of.export_files(kind) for kind in ("c", "mat", "fmu")}
        times = zip(jobs, best_seconds(*jobs.values(), rounds=3), strict=True)
        yield Row(f"{name}: ms a call", "; ".join(f"{job} {1e3 * seconds:.3g}" for job, seconds in times))
        with tempfile.TemporaryDirectory() as folder:
            for single in (True, False):
                work = f"{name}: bytes on a Cortex-M4 in {'float' if single else 'double'}"
                yield Row(work, _on_a_cortex_m4(estimator, Path(folder), single))
            run, u, y = compiled(estimator, Path(folder), flags=["-O2"]), np.tile(u, (100, 1)), np.tile(y, (100, 1))
            free, filtered = best_seconds(lambda run=run, u=u: run(u), lambda run=run, u=u, y=y: run(u, y))
            yield Row(
                f"{name}: ns a sample in C, free and filtered",
                f"{1e9 * free / len(u):.0f} and {1e9 * filtered / len(u):.0f}",
            )
