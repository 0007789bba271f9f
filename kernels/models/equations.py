"""The user's own equations: dx/dt = f(x, u, θ) and ŷ = h(x, u, θ), with u(k) held from t(k) to t(k + 1).

The tape's first registers are θ, x and u. A tangent has a column for each of θ and x.
"""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import cast

import numpy as np

from thetahat.kernels.expressions.compiler import Program, Tape
from thetahat.kernels.expressions.evaluation import Operation, execute
from thetahat.kernels.filter.noise import give_stationary
from thetahat.kernels.filter.whitening import following_gain
from thetahat.kernels.models.base import Model
from thetahat.kernels.models.disturbances import with_disturbances
from thetahat.kernels.models.felt import felt_input
from thetahat.kernels.models.integration import integrate, seed_states
from thetahat.kernels.models.quantities import QuantityPrograms
from thetahat.kernels.native import copy, inline, kernel
from thetahat.kernels.screening.admission import hold_back
from thetahat.kernels.screening.history import lagged, step_before
from thetahat.kernels.screening.holding import waiting_reading
from thetahat.kernels.spec import EquationsSpec, Parameter, Spec, unknown_name
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import DELAY

_LONGEST_DELAY = 16_000  # samples
_DELAY_STDS = 10.0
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
    for name, delay in model.delays.items():
        if isinstance(delay, str) and delay not in model.parameters:
            raise ValueError(f"model.delays.{name}: {unknown_name(delay, model.parameters, 'parameter')}")
    for name in spec.outputs:
        if name not in model.outputs and name not in model.states:
            hint = unknown_name(name, model.states, "state")
            raise ValueError(f"output {name!r} needs an expression in model.outputs, or a state of its name ({hint})")


def _longest(model: EquationsSpec, delay: float | str) -> float:
    """Of a delay that is a parameter, as far as the history has room for it."""
    if not isinstance(delay, str):
        return delay
    parameter = model.parameters[delay]
    reach = parameter.initial + _DELAY_STDS * (parameter.std or abs(parameter.initial) or 1.0)
    return max(reach if parameter.max is None else parameter.max, 1e-9)


class EquationsModel(Model):
    parts: tuple[str, ...] = ("equations", "integration", "felt")
    sampled = False
    stretches = True

    def __init__(self, spec: Spec, tape: Tape, nuisances: Mapping[str, Parameter] = {}) -> None:
        super().__init__(spec, tape)
        _check_names(spec, cast(EquationsSpec, spec.model))
        model = with_disturbances(cast(EquationsSpec, spec.model), spec.dt)
        self.nuisances = sum(parameter.nuisance for parameter in model.parameters.values())
        if self.nuisances == len(model.parameters):
            raise ValueError("model.parameters: every one is a nuisance, which leaves nothing to judge")
        self.equations = model = model.model_copy(update={"parameters": {**model.parameters, **nuisances}})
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
        inputs = set(range(self.size + len(model.states), self.size + len(model.states) + len(self.inputs)))
        self.feeds_through = not inputs.isdisjoint(self.readings.used.values())
        named = {self.inputs.index(name): delay for name, delay in model.delays.items() if isinstance(delay, str)}
        self.delay_places = {i: list(model.parameters).index(name) for i, name in named.items()}
        self.longest_delay = longest = max((_longest(model, delay) for delay in model.delays.values()), default=0.0)
        if longest and spec.dt:
            # Twice the need, for samples that come faster than dt.
            self.lags, self.memory = 2 * self.lags_at(spec.dt), self.lags_at(spec.dt) - 1
        elif longest:
            self.lags = min(max(self.lags_at(1 / _FASTEST_RATE), _FEWEST_LAGS), _LONGEST_DELAY)
        if self.memory > _LONGEST_DELAY:
            raise ValueError(f"a delay of {longest} s is more than the limit of {_LONGEST_DELAY} samples")
        self.memory += bool(model.states)
        width = self.size + len(model.states)
        self.sizes = {"tangents": width, "stage_rows": 4 * len(model.states), "shaped": 0}
        self.described = dict(enumerate(model.parameters.values()))
        for place in self.delay_places.values():
            parameter = self.described[place]
            bounds = {"min": max(parameter.min or 0.0, 0.0), "max": _longest(model, list(model.parameters)[place])}
            self.described[place] = parameter.model_copy(update=bounds)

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
        equations.delay[:] = [
            0.0 if i in self.delay_places else model.delays.get(name, 0.0) for i, name in enumerate(self.inputs)
        ]
        s.felt.active, s.felt.terms[:], s.felt.slot[:] = self.longest_delay > 0, -1, -1
        s.felt.terms[list(self.delay_places), DELAY] = list(self.delay_places.values())
        equations.longest_delay = self.longest_delay
        s.prior_std[:] = s.unit[:] = [abs(parameter.initial) or 1.0 for parameter in model.parameters.values()]
        s.tape.tangents[:d, :d] = np.diag([not parameter.fixed for parameter in model.parameters.values()])
        for name, start in model.initial_states.items():
            i = self.state_names.index(name)
            s.x[i] = s.guards.x_start[i] = start.initial
            s.observer.start_variance[i] = (start.std or 0.0) ** 2
        s.observer.disturbances = len(self.disturbances)
        for name, disturbance in self.disturbances.items():
            if disturbance.std:
                time = disturbance.time or model.parameters[f"{name}.time"].initial
                give_stationary(s, self.state_names.index(name), disturbance.std**2, time)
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
def _load(s: State, over_step: bool, behind: int) -> None:
    """θ, and the inputs as they act at the row that is `behind` the newest, or over the step that ends there."""
    values, first = s.tape.values, s.parameters + s.states
    for i in range(s.parameters):
        values[i] = s.theta[i]
    for i in range(s.history.width):
        if not s.felt.active:
            values[first + i] = lagged(s.history, over_step)[i]
            continue
        delay = s.equations.delay[i]
        value = felt_input(s, i, behind, delay, over_step, s.tape.tangents[first + i])
        # An input from before the history is unknown, and the guards will say so.
        values[first + i] = math.nan if s.clock.steps > 2 and delay > s.history.mask * s.clock.usual else value


@kernel
def restart(s: State) -> None:
    """Nothing is learned until the delayed inputs are ones that were seen."""
    if s.equations.longest_delay > 0.0 and not s.frozen:
        samples = int(min(s.equations.longest_delay / s.clock.usual, s.history.mask)) + 1
        hold_back(s, samples)


@inline
def advance(s: State, step: float) -> None:
    behind = s.holding.samples
    _load(s, True, behind)
    integrate(s, step_before(s.history, behind) if behind else step)


@inline
def observe(s: State, behind: int) -> None:
    tape, equations, d = s.tape, s.equations, s.parameters
    if not s.direct:
        for j in range(s.outputs):
            s.prediction[j] = s.x[equations.results[j] - d]
        return
    _load(s, False, behind)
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


@kernel
def run_ahead(s: State) -> None:
    """Where the model runs behind the stream, find how far each output moves before its reading's time is reached.

    The readings that wait for the model, all earlier than this sample's, correct that as the filter will.
    """
    equations, holding = s.equations, s.holding
    copy(equations.present, s.x, s.state_groups)
    for ahead in range(holding.samples + 1):
        if ahead and s.states:
            _load(s, True, holding.samples - ahead)
            integrate(s, step_before(s.history, holding.samples - ahead))
            copy(s.x, s.x_next, s.state_groups)
        observe(s, holding.samples - ahead)
        for j in range(s.outputs):
            left = holding.of_output[j] - ahead
            if ahead == 0:
                equations.first[j], equations.ahead[j] = s.prediction[j], 0.0
            if left > 0:
                miss = waiting_reading(s, j, left) - s.prediction[j] - s.residuals.expected[j] - equations.ahead[j]
                equations.ahead[j] += following_gain(s, j, miss) * miss if not math.isnan(miss) else 0.0
            elif left == 0:
                moved = equations.ahead[j] + s.prediction[j] - equations.first[j]
                equations.ahead[j] = moved if abs(moved) < 1e60 else 0.0
    copy(s.x, equations.present, s.state_groups)
