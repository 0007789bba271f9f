"""Builds an export as its users would, and runs it."""

import ctypes
import subprocess

import numpy as np

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wdouble-promotion", "-Wshadow"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"]
# The first `readings` samples are filtered, and the others run free.
_DRIVER = """
#include "model.c"
int run(int count, int readings, const double *theta, const double *u, const double *measured, double *y)
{
    static model_model model;
    model_real in[MODEL_INPUTS + 1], seen[MODEL_OUTPUTS], out[MODEL_OUTPUTS];
    int failures = 0;
    model_init(&model);
    for (int i = 0; theta && i < MODEL_PARAMETERS; i++) model.theta[i] = (model_real)theta[i];
    for (int k = 0; k < count; k++) {
        for (int i = 0; i < MODEL_INPUTS; i++) in[i] = (model_real)*u++;
        for (int j = 0; k < readings && j < MODEL_OUTPUTS; j++) seen[j] = (model_real)*measured++;
        failures += k < readings ? model_filter(&model, in, seen, out) : model_simulate(&model, in, out);
        for (int j = 0; j < MODEL_OUTPUTS; j++) *y++ = (double)out[j];
    }
    return failures;
}
"""


def written(estimator, folder, format="c", name="model", **options):
    """The path of the main file."""
    files = estimator.export_files(format, name, **options).files
    for file, data in files.items():
        (folder / file).write_bytes(data)
    return folder / next(iter(files))


def call(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def compiled(estimator, folder, single=False, flags=()):
    """A function like `simulate`, which also takes another θ."""
    written(estimator, folder, single=single)
    (folder / "driver.c").write_text(_DRIVER)
    call(
        "cc", *STRICT, *flags, "-pipe", "-shared", "-fPIC", "driver.c", "-lm", "-o", f"driver{single}.so", folder=folder
    )
    run = ctypes.CDLL(str(folder / f"driver{single}.so")).run
    columns = [estimator.spec.inputs.index(name) for name in estimator.spec.model_inputs]

    def simulate(u, y_start=(), theta=None):
        u, y = np.ascontiguousarray(u[:, columns]), np.empty((len(u), len(estimator.spec.outputs)))
        y_start, theta = np.array(y_start, float, order="C"), None if theta is None else np.array(theta, float).ctypes
        failures = run(len(u), len(y_start), theta, u.ctypes, y_start.ctypes, y.ctypes)
        assert failures == np.isnan(y).any(axis=1).sum()
        return y

    return simulate


def leader_run(estimator, u, y_start=()):
    """`simulate`, but for `auto` by its leader alone."""
    engine = estimator._engine
    return engine.simulate_with(engine.frozen(), u, np.reshape(y_start, (-1, len(estimator.spec.outputs))))
