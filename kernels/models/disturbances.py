"""Unmeasured signals. Each is one more state of the equations, and a first-order Gauss-Markov process:

    d′ = −d/time + white noise        with a variance of std² in the long run

Without a `std`, the noise is that state's channel (filter/noise.py). Without a `time`, that is a nuisance parameter.
"""

from thetahat.kernels.spec import EquationsSpec, Parameter

# The first guess of a time that is left out, in samples, and in seconds where no step is known.
_GUESS_SAMPLES, _GUESS_SECONDS = 200, 20.0


def with_disturbances(model: EquationsSpec, dt: float | None) -> EquationsSpec:
    """The same equations, with the disturbances as the last states and the nuisances as the last parameters."""
    states, parameters = dict(model.states), dict(model.parameters)
    for name, disturbance in model.disturbances.items():
        time = repr(disturbance.time)
        if disturbance.time is None:
            guess = _GUESS_SAMPLES * dt if dt else _GUESS_SECONDS
            parameters.setdefault(f"{name}.time", Parameter(initial=guess, nuisance=True, unit="s"))
            time = f"`{name}.time`"
        states[name] = f"-`{name}`/{time}"
    parameters = dict(sorted(parameters.items(), key=lambda entry: entry[1].nuisance))
    return model.model_copy(update={"states": states, "parameters": parameters})
