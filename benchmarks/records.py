"""Public records, split as their sources split them. The folder that holds them names each one's credit."""

from typing import NamedTuple

import numpy as np

from tests.datasets import read_columns


class Record(NamedTuple):
    u: np.ndarray
    y: np.ndarray
    test_u: np.ndarray
    test_y: np.ndarray
    start: int  # the test's first samples set the state, and are not scored
    unit: float = 1.0

    def rmse(self, simulated: np.ndarray) -> float:
        return self.unit * float(np.sqrt(np.mean((simulated - self.test_y)[self.start :] ** 2)))

    def share(self, simulated: np.ndarray) -> float:
        """The same, as a share of each output's std."""
        return float(np.sqrt(np.mean(((simulated - self.test_y)[self.start :] / self.test_y.std(axis=0)) ** 2)))

    def spec(self, seed: int = 0) -> dict:
        outputs = ["y"] if self.y.shape[1] == 1 else [f"y{j}" for j in range(self.y.shape[1])]
        return {"inputs": [f"u{i}" for i in range(self.u.shape[1])], "outputs": outputs, "model": {"seed": seed}}


def signals(name: str, *columns: str) -> tuple[np.ndarray, np.ndarray]:
    table = read_columns(f"{name}.csv")
    values = np.column_stack([table[column] for column in columns])
    return values[:, :-1], values[:, -1:]


def _pair(name: str, columns: tuple[str, ...], start: int, unit: float = 1.0, parts=("train", "test")) -> Record:
    return Record(*signals(f"{name}_{parts[0]}", *columns), *signals(f"{name}_{parts[1]}", *columns), start, unit)


def _split(name: str, columns: tuple[str, ...], share: float) -> Record:
    u, y = signals(name, *columns)
    cut = int(share * len(y))
    return Record(u[:cut], y[:cut], u[cut:], y[cut:], 10)


RECORDS = {
    "Silverbox (mV)": lambda: _pair("benchmarks/silverbox", ("u_V", "y_V"), 50, 1e3),
    "Wiener-Hammerstein (mV)": lambda: _pair("benchmarks/wiener_hammerstein", ("u_V", "y_V"), 50, 1e3),
    "Cascaded tanks (V)": lambda: _pair("benchmarks/cascaded_tanks", ("pump_V", "level_V"), 50),
    "Hair dryer (V)": lambda: _split("benchmarks/daisy_hair_dryer", ("heater_V", "air_temp_V"), 1 / 2),
    "F-150 (m/s)": lambda: _pair("vehicles/f150_dyno_udds", ("pedal_pct", "brake_on", "speed_mps"), 10, parts="ab"),
    "Indy race car (rad/s)": lambda: _split(
        "vehicles/indy_racecar_putnam", ("steer_rad", "vx_mps", "yaw_rate_radps"), 2 / 3
    ),
}


def _rig(name: str, inputs: int) -> Record:
    table = read_columns(f"rigs/{name}.csv")
    values = np.column_stack([table[column] for column in table.dtype.names])
    train, test = np.split(values, [int(0.7 * len(values))])
    return Record(*np.hsplit(train, [inputs]), *np.hsplit(test, [inputs]), 50)


# From DaISy, KU Leuven. Each with the `share` that the best of a grid of ARX and N4SID fits leaves.
RIGS = {
    "CD player arm": (lambda: _rig("daisy_cd_arm", 2), 0.249),
    "Glass furnace": (lambda: _rig("daisy_glass_furnace", 3), 0.485),
}
