"""The user's own equations: dx/dt = f(x, u, θ) and ŷ = h(x, u, θ), with u(k) held from t(k) to t(k + 1).

The tape's first registers are θ, x and u. A tangent has a column for each of θ and x.
"""

import math
from collections import Counter
from itertools import chain
from typing import cast

import numpy as np

from thetahat.kernels.expressions.compiler import Program, Tape
from thetahat.kernels.expressions.evaluation import Operation, execute
from thetahat.kernels.filter.noise import give_stationary
from thetahat.kernels.models.base import Model
from thetahat.kernels.models.disturbances import with_disturbances
from thetahat.kernels.models.integration import integrate, seed_states
from thetahat.kernels.models.quantities import QuantityPrograms
from thetahat.kernels.native import inline, kernel
from thetahat.kernels.screening.admission import hold_back
from thetahat.kernels.screening.history import delayed, lagged
from thetahat.kernels.spec import EquationsSpec, Spec, unknown_name
from thetahat.kernels.state import State

_LONGEST_DELAY = 16_000  # samples
# Without dt, the history has room for samples at this rate, in Hz, and for this many at least.
_FASTEST_RATE, _FEWEST_LAGS = 1000, 2000


def _check_names(spec: Spec, model: EquationsSpec) -> None:
    tables = (spec.inputs, model.parameters, model.states, model.constants, model.terms, model.tables)
    name, uses = Counter(chain(*tables, model.disturbances, model.quantities)).most_common(1)[0]
    if uses > 1:
        kinds = "inputs, parameters, states, constants, terms, tables, disturbances and quantities"
        raise ValueError(f"{name!r} is defined twice among the {kinds}")
    for key, known in (("outputs", spec.outputs), ("delays", spec.model_inputs), ("initial_states", model.states)):
        for name in getattr(model, key):
            if name not in known:
                raise ValueError(f"model.{key}: {unknown_name(name, known)}")
    for name in spec.outputs:
        if name not in model.outputs and name not in model.states:
            hint = unknown_name(name, model.states, "state")
            raise ValueError(f"output {name!r} needs an expression in model.outputs, or a state of its name ({hint})")


class EquationsModel(Model):
    parts = ("equations", "integration")
    sampled = False
    stretches = True

    def __init__(self, spec: Spec, tape: Tape) -> None:
        super().__init__(spec, tape)
        _check_names(spec, cast(EquationsSpec, spec.model))
        self.equations = model = with_disturbances(cast(EquationsSpec, spec.model), spec.dt)
        self.disturbances, self.quantities = model.disturbances, model.quantities
        self.size, self.state_names = len(model.parameters), list(model.states)
        self.channels, self.needs_seconds = len(model.states), bool(model.states or any(model.delays.values()))
        variables = {name: tape.register() for name in (*model.parameters, *model.states, *self.inputs)}
        variables |= {name: tape.register(value) for name, value in model.constants.items()}
        tables = {name: tape.table(table) for name, table in model.tables.items()}
        # Compiled only so that a mistake in a term shows even while nothing uses it.
        unused = Program(Tape(), dict.fromkeys(variables), model.terms, tables)
        for name, text in model.terms.items():
            unused.add(text, f"terms.{name}")
        self.rates = Program(tape, variables, model.terms, tables)
        self.rate_results = [self.rates.add(text, f"states.{name}") for name, text in model.states.items()]
        self.readings = Program(tape, variables, model.terms, tables)
        self.reading_results = [
            self.readings.add(model.outputs[name], f"outputs.{name}") if name in model.outputs else variables[name]
            for name in spec.outputs
        ]
        self.divisors = self._divisors(tape)
        self.quantity_programs = QuantityPrograms(model, tape, variables, tables)
        self.longest_delay = longest = max(model.delays.values(), default=0.0)
        if longest and spec.dt:
            # Twice the need, for samples that come faster than dt.
            self.lags, self.memory = 2 * self.lags_at(spec.dt), self.lags_at(spec.dt) - 1
        elif longest:
            self.lags = min(max(self.lags_at(1 / _FASTEST_RATE), _FEWEST_LAGS), _LONGEST_DELAY)
        if self.memory > _LONGEST_DELAY:
            raise ValueError(f"a delay of {longest} s is more than the limit of {_LONGEST_DELAY} samples")
        self.memory += bool(model.states)
        width = self.size + len(model.states)
        self.sizes = {"tangents": width, "stage_rows": 4 * len(model.states)}
        self.describe(model.parameters)

    def lags_at(self, step: float) -> int:
        return math.ceil(self.longest_delay / step) + 1

    def _divisors(self, tape: Tape) -> list[int]:
        """The parameters at whose zero the equations break down."""
        singular: set[int] = set()
        for operation, target, first, second, _ in reversed(tape.code):
            if operation == Operation.DIVIDE:
                singular.add(second)
            if operation in (Operation.LOG, Operation.LOG10, Operation.SQRT):
                singular.add(first)
            if target in singular and operation in (Operation.MULTIPLY, Operation.DIVIDE):
                singular |= {first, second}
        return [register for register in singular if register < self.size]

    @property
    def names(self) -> list[str]:
        return list(self.equations.parameters)

    def configure(self, s: State) -> None:
        model, equations, integration, d = self.equations, s.equations, s.integration, self.size
        equations.start, equations.stop = self.readings.start, self.readings.stop
        integration.start, integration.stop = self.rates.start, self.rates.stop
        equations.results[:], integration.results[:] = self.reading_results, self.rate_results
        integration.groups = -(-self.sizes["tangents"] // 4)
        equations.delay[:] = [model.delays.get(name, 0.0) for name in self.inputs]
        equations.longest_delay = self.longest_delay
        s.prior_std[:] = s.unit[:] = [abs(parameter.initial) or 1.0 for parameter in model.parameters.values()]
        s.tape.tangents[:d, :d] = np.diag([not parameter.fixed for parameter in model.parameters.values()])
        for name, start in model.initial_states.items():
            i = self.state_names.index(name)
            s.x[i] = s.guards.x_start[i] = start.initial
            s.observer.start_variance[i] = (start.std or 0.0) ** 2
        for name, disturbance in self.disturbances.items():
            if disturbance.std:
                give_stationary(s, self.state_names.index(name), disturbance.std**2)
        self.quantity_programs.configure(s)
        s.direct = not all(d <= register < d + s.states for register in self.reading_results)
        if not s.direct:
            s.C[np.arange(s.outputs), np.array(self.reading_results) - d] = 1.0
        for i in self.divisors:
            if self.described[i].initial == 0:
                raise ValueError(
                    f"parameter {self.names[i]!r} is a divisor, or under a root or log: give it an initial"
                )
            s.guards.keeps_sign[i] = not self.spec.literal
        s.guards.constrained |= bool(s.guards.keeps_sign.any())


@inline
def _load(s: State, step: float) -> None:
    """θ, and the inputs as they act over the last `step` seconds."""
    values = s.tape.values
    for i in range(s.parameters):
        values[i] = s.theta[i]
    for i in range(s.history.width):
        delay = s.equations.delay[i]
        value = delayed(s.history, i, delay, delay + step) if delay else lagged(s.history, 1 if step else 0)[i]
        # An input from before the history is unknown, and the guards will say so.
        beyond = s.clock.steps > 2 and delay > s.history.mask * s.clock.usual
        values[s.parameters + s.states + i] = math.nan if beyond else value


@kernel
def restart(s: State) -> None:
    """Nothing is learned until the delayed inputs are ones that were seen."""
    if s.equations.longest_delay > 0.0 and not s.frozen:
        samples = int(min(s.equations.longest_delay / s.clock.usual, s.history.mask)) + 1
        hold_back(s, samples)


@inline
def advance(s: State, step: float) -> None:
    _load(s, step)
    integrate(s, step)


@inline
def observe(s: State) -> None:
    tape, equations, d = s.tape, s.equations, s.parameters
    if not s.direct:
        for j in range(s.outputs):
            s.prediction[j] = s.x[equations.results[j] - d]
        return
    _load(s, 0.0)
    seed_states(s, s.x)
    execute(tape.code, equations.start, equations.stop, tape.values, tape.points, tape.tangents, s.integration.groups)
    for j in range(s.outputs):
        tangent, size = tape.tangents[equations.results[j]], 0.0
        for i in range(d):
            s.D[j, i] = tangent[i]
            size += abs(tangent[i])
        for i in range(s.states):
            s.C[j, i] = tangent[d + i]
            size += abs(tangent[d + i])
        s.prediction[j] = tape.values[equations.results[j]] if size < 1e60 else math.nan
