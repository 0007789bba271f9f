"""The library's front: checks what users pass, and hands rows to the loop."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from thetahat.kernels.arrays import as_signals, check_seconds
from thetahat.kernels.auto.race import Race
from thetahat.kernels.driver.audited import recursion_for
from thetahat.kernels.driver.recursion import Recursion
from thetahat.kernels.driver.warm_start import check_related
from thetahat.kernels.engine import snapshot
from thetahat.kernels.monitors.alerts import judge_silence, with_alerts
from thetahat.kernels.readout import reading, responses
from thetahat.kernels.readout.alerts import alert_states
from thetahat.kernels.readout.linearization import linearize
from thetahat.kernels.readout.local_model import LocalModel
from thetahat.kernels.readout.quantities import quantity_values
from thetahat.kernels.readout.stepping import Stepper
from thetahat.kernels.readout.uncertainty import ParameterSpread
from thetahat.kernels.reports import (
    AlertState,
    Diagnostics,
    Estimate,
    Event,
    Export,
    Linearization,
    LinearModel,
    Summary,
)
from thetahat.kernels.rows import EXTRAS, LEARN, TIME
from thetahat.kernels.spec import Spec

if TYPE_CHECKING:
    from thetahat.kernels.exports.files import Exported

# Long blocks go through a buffer of this many rows, which stays in the processor's cache.
_CHUNK = 2048
_ONE = (type(None), float, int, np.bool_)


class Forecast(NamedTuple):
    """The outputs to expect and their standard deviations, with a row for each step and a column for each output."""

    mean: np.ndarray
    std: np.ndarray


def _as_block(values: ArrayLike, names: list[str], what: str) -> np.ndarray:
    block = as_signals(values, names)
    if block.ndim < 2 and len(names) == 1:
        block = block.reshape(-1, 1)
    elif block.ndim == 1 and len(block) in (0, len(names)):
        block = block.reshape(len(block) // len(names) if names else 1, len(names))
    if block.ndim != 2 or block.shape[1] != len(names):
        raise ValueError(f"{what} needs {len(names)} values a sample ({', '.join(names)}), but has shape {block.shape}")
    return block


def _engine_for(spec: Spec) -> Recursion:
    if spec.model.kind == "process":
        # It needs scipy.linalg, which would slow every start.
        from thetahat.kernels.driver.process import Process

        return Process(spec)
    return Race(spec) if spec.model.kind in ("auto", "linear") else recursion_for(spec)


class Estimator:
    """A pure function of its spec and its samples: the same samples give the same bits, however they are chunked."""

    def __init__(self, spec: Spec | Mapping[str, Any]) -> None:
        spec = spec if isinstance(spec, Spec) else Spec.from_fields(spec)
        self._engine = _engine_for(spec)
        self.spec = self._engine.spec
        self._inputs, self._outputs = len(self.spec.inputs), len(self.spec.outputs)
        self.needs_time = self._engine.model.needs_seconds and self.spec.dt is None
        self._row = np.empty((1, self._inputs + self._outputs + EXTRAS))
        self._u, self._y, self._flat = self._row[0, : self._inputs], self._row[0, self._inputs : -EXTRAS], self._row[0]

    def update(self, u: Any, y: Any, t: Any = None, learn: Any = True) -> np.ndarray:
        """Learn from one sample, (K,) and (p,), or a block, (N, K) and (N, p). Returns the predictions of y.

        Each prediction is made before its y is seen. NaN is "not measured". `t` and `learn` may have a value a sample.
        """
        if t is None and self.needs_time:
            raise ValueError("this model integrates over time: give dt in the spec, or pass t")
        u, y = as_signals(u, self.spec.inputs), as_signals(y, self.spec.outputs)
        if u.shape == self._u.shape and y.shape == self._y.shape and isinstance(t, _ONE) and isinstance(learn, _ONE):
            self._u[:], self._y[:], self._flat[TIME], self._flat[LEARN] = u, y, np.nan if t is None else t, bool(learn)
            out = np.empty((1, self._outputs))
            self._engine.update_rows(self._row, out)
            return out[0]
        yhat = self._update_block(_as_block(u, self.spec.inputs, "u"), _as_block(y, self.spec.outputs, "y"), t, learn)
        return yhat.reshape(y.shape or (1,))

    def _update_block(self, u: np.ndarray, y: np.ndarray, t: Any, learn: Any) -> np.ndarray:
        count = len(y)
        if len(u) != count and self._inputs:
            raise ValueError(f"u has {len(u)} samples and y has {count}")
        check_seconds(t)
        times, flags = as_signals(np.nan if t is None else t), np.asarray(learn, bool)
        if (t is not None and times.size != count) or flags.size not in (1, count):
            raise ValueError(f"t needs a value for each of the {count} samples, and learn one or as many")
        times, flags = np.broadcast_to(times.ravel(), count), np.broadcast_to(flags.ravel(), count)
        buffer, out = np.empty((min(count, _CHUNK), self._row.size)), np.empty((count, self._outputs))
        for start in range(0, count, _CHUNK):
            span, rows = slice(start, start + _CHUNK), buffer[: count - start]
            if self._inputs:
                # As one item a row, which NumPy copies several times as fast as a few numbers.
                item = f"V{8 * self._inputs}"
                rows[:, : self._inputs].view(item)[:] = np.ascontiguousarray(u[span]).view(item)
            rows[:, self._inputs : -EXTRAS] = y[span]
            if not start or times.strides[0] or flags.strides[0]:
                rows[:, TIME], rows[:, LEARN] = times[span], flags[span]
            self._engine.update_rows(rows, out[span])
        return out

    def update_rows(self, rows: np.ndarray) -> np.ndarray:
        """`update` for a writable, C-contiguous float64 array whose columns are u, y, t (or NaN) and learn."""
        if rows.shape[1] != self._row.size:
            raise ValueError(f"a row needs {self._row.size} columns (inputs, outputs, t, learn), not {rows.shape[1]}")
        out = np.empty((len(rows), self._outputs))
        self._engine.update_rows(rows, out)
        return out

    @property
    def samples(self) -> int:
        """How many samples it has been given, whether or not it learned from them."""
        return self._engine.state.counts.samples

    @property
    def parameter_names(self) -> list[str]:
        """The names of the entries of `theta` and `std`, in their order."""
        return self._engine.model.names

    @property
    def theta(self) -> np.ndarray:
        """A copy of the parameters' present estimates."""
        return self._engine.state.theta[self._engine.assembly.places]

    @property
    def std(self) -> np.ndarray:
        """NaN where it is not known."""
        return reading.stds(self._engine.assembly, self._engine.assessed())

    @property
    def t(self) -> float:
        """The last sample's timestamp; without timestamps, seconds from the start."""
        return self._engine.state.clock.time

    @property
    def quantity_names(self) -> list[str]:
        """The names of the spec's `quantities`."""
        return list(self._engine.model.quantities)

    def values_and_stds(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The names, values and stds of the parameters and then the quantities. Cheaper than `estimate()`."""
        s = self._engine.assessed()
        values, stds = quantity_values(s)
        names = [*self.parameter_names, *self.quantity_names]
        return names, np.append(self.theta, values), np.append(reading.stds(self._engine.assembly, s), stds)

    @property
    def step(self) -> float:
        """The seconds between the samples of a forecast or a simulation."""
        return reading.step_seconds(self._engine.assembly, self._engine.state)

    @property
    def last_inputs(self) -> np.ndarray:
        """NaN for an input that has had no valid value yet."""
        signals = self._engine.state.signals
        return np.where(signals.seen == 1, signals.value - signals.wrapped, np.nan)[: self._inputs]

    @property
    def cost(self) -> float:
        """Roughly, the microseconds that a sample takes."""
        return self._engine.cost

    @property
    def next_work(self) -> float:
        """The count of samples from which each may take milliseconds for a while, whatever `cost` says."""
        return self._engine.next_work

    @property
    def nbytes(self) -> int:
        """The size of its state in memory."""
        return self._engine.nbytes

    @property
    def event_count(self) -> int:
        """How many events there have been, which is the next one's index."""
        return self._engine.state.events.count

    def events(self, since: int = 0) -> list[Event]:
        """The events from this index on, as far as they are among the last 64."""
        return reading.events(self._engine.assembly, self._engine.state, since)

    def alerts(self) -> dict[str, bool]:
        """Whether each alert is raised. `alert_states` also tells those that are clear from those that are unknown."""
        return reading.alerts(self._engine.assembly, self._engine.state)

    def alert_states(self) -> dict[str, AlertState]:
        """Each alert's `state`, which is raised, clear or unknown, with the `reason`."""
        return alert_states(self._engine.assembly, self._engine.state)

    @property
    def silent_after(self) -> dict[str, float]:
        """The alerts on a silent feed, each with its seconds."""
        conditions = zip(self.spec.alerts, self._engine.assembly.alerts, strict=True)
        return {name: condition.hold for name, condition in conditions if condition.silent}

    def note_silence(self, seconds: float) -> None:
        """Say how long ago the last sample came. That raises or clears the alerts on a silent feed."""
        judge_silence(self._engine.state, seconds)

    def amend(self, *, tags: Mapping[str, str] | None = None, alerts: Mapping[str, Any] | None = None) -> None:
        """Replace the spec's tags or alerts, and keep all that was learned."""
        changes = {key: value for key, value in (("tags", tags), ("alerts", alerts)) if value is not None}
        old, engine = self.spec.alerts, type(self._engine)(Spec.from_fields(self.spec.model_dump() | changes))
        new = engine.spec.alerts
        engine.restore(with_alerts(self._engine.stored(), list(old), list(new)))
        if changed := {a: -1.0 for a, name in enumerate(new) if new[name] != old.get(name)}:
            engine.judge_alerts_anew(changed)
        self._engine, self.spec = engine, engine.spec

    def summary(self, *, latest: bool = False) -> Summary:
        """The verdict as of the last window, which is cheap enough for lists, or else as of the `latest` sample."""
        return reading.summary(self._engine.assessed() if latest else self._engine.state)

    def estimate(self) -> Estimate:
        """Each parameter with its error bar and verdict, and the verdict on the whole model."""
        return self._engine.estimate()

    def diagnostics(self) -> Diagnostics:
        """The evidence behind the verdicts: excitation, fit, counts and the flaws that were found."""
        return self._engine.diagnostics()

    def export(self) -> Export:
        """The spec, the parameters with their covariance, the state and the verdicts, ready for JSON."""
        return self._engine.export()

    def export_files(self, format: str, name: str = "model", *, single: bool = False) -> "Exported":
        """The model as "c", "fmu", "mat" or "json": `.files` by name, and `.warnings`. `single` is C in float."""
        from thetahat.kernels.exports.files import export_files

        return export_files(self._engine, format, name, single)

    def forecast(self, u: ArrayLike) -> Forecast:
        """The outputs that the next inputs would give, from the present state, with the std of their errors."""
        return Forecast(*self._engine.forecast(_as_block(u, self.spec.inputs, "u")))

    def simulate(self, u: ArrayLike, y_start: ArrayLike = ()) -> np.ndarray:
        """A free run of another record with θ̂ frozen. Its first outputs, `y_start`, set the state."""
        u, y_start = _as_block(u, self.spec.inputs, "u"), _as_block(y_start, self.spec.outputs, "y_start")
        if len(y_start) > len(u):
            raise ValueError(f"y_start has {len(y_start)} samples, more than the {len(u)} of u")
        return self._engine.simulate(u, y_start)

    def _local(self, u: ArrayLike | None, x: ArrayLike | None) -> LocalModel:
        s = self._engine.state
        u, x = (None if given is None else np.atleast_1d(np.asarray(given, np.float64)) for given in (u, x))
        for given, count in ((u, self._inputs), (x, s.states)):
            if given is not None and (given.shape != (count,) or not (np.abs(given) < 1e30).all()):
                raise ValueError(f"the operating point needs {self._inputs} finite inputs and {s.states} finite states")
        return LocalModel(Stepper(self._engine.assembly, s), None if u is None else u[s.history.columns], x)

    def linearize(self, u: ArrayLike | None = None, x: ArrayLike | None = None) -> Linearization:
        """The discrete-time linear model at these inputs and this state; by default, the present ones."""
        s = self._engine.state
        return linearize(self._local(s.signals.value[: self._inputs] if u is None else u, s.x if x is None else x))

    def linear_model(
        self, *, continuous: bool = False, u: ArrayLike | None = None, x: ArrayLike | None = None
    ) -> LinearModel:
        """A, B, C and D of the least order, with each input's dead time apart. `u` and `x` are as for the responses."""
        from thetahat.kernels.exports.linear import linear_model

        return linear_model(self._local(u, x), continuous)

    def frequency_response(
        self, hz: ArrayLike | None = None, *, u: ArrayLike | None = None, x: ArrayLike | None = None
    ) -> responses.FrequencyResponse:
        """Gain and phase from each input to each output, with their stds; by default at 200 frequencies.

        It holds near the inputs `u` and the state `x`. By default that is the steady state in the middle of the data.
        """
        spread = ParameterSpread(self._engine.assembly, self._engine.assessed()).for_bands(self._engine.state)
        return responses.frequency_response(self._local(u, x), spread, hz)

    def step_response(
        self,
        seconds: float | None = None,
        *,
        u: ArrayLike | None = None,
        x: ArrayLike | None = None,
        points: int | None = None,
    ) -> responses.StepResponse:
        """How the outputs follow a unit step in each input, with the std; by default until they have settled.

        It has every sample, or at most `points` of them. `u` and `x` are as for `frequency_response`.
        """
        spread = ParameterSpread(self._engine.assembly, self._engine.assessed()).for_bands(self._engine.state)
        return responses.step_response(self._local(u, x), spread, seconds, points)

    def reset(self, parameters: Iterable[str] | None = None) -> None:
        """Forget everything learned, or only what is known of the named parameters."""
        self._engine.reset([parameters] if isinstance(parameters, str) else parameters)

    def adopt(self, other: "Estimator") -> None:
        """Take over what `other` has learned, parameter by name, and go on with this stream."""
        check_related(self.spec, other.spec, self._engine.assembly.scaled)
        self._engine.adopt(other._engine)

    def to_bytes(self) -> bytes:
        """The whole state, which `from_bytes` of this or any later release opens."""
        return snapshot.pack(self.spec, self._engine.stored())

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> Self:
        """Restores what `to_bytes` saved. Raises ValueError if it is damaged, or is from a later release."""
        spec, arrays = snapshot.unpack(memoryview(data).cast("B"))
        estimator = cls(spec)
        estimator._engine.restore(arrays)
        return estimator

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)
