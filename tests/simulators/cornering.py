"""A car on winding, banked roads, with a late and offset steering sensor and a biased gyro."""

import numpy as np
from scipy import integrate

from tests.simulators import Log, levels, wander

G, RATE = 9.81, 20
MASS, INERTIA, FRONT, REAR = 1500, 2500, 1.2, 1.5
GYRO_BIAS = np.radians(0.44)


def corner(seed, seconds=600, speeds=(10, 32), ratio=None, delay=0.12, gyro_bias=GYRO_BIAS, bank=0.025):
    """`steering` is the angle of the steering wheel. The ratio is drawn, unless it is given."""
    random, count = np.random.default_rng(seed), int(seconds * RATE)
    t = np.arange(count) / RATE
    front, rear = random.uniform(55e3, 85e3), random.uniform(95e3, 130e3)
    drawn = random.uniform(12, 19)
    ratio = ratio or drawn
    offset = ratio * random.normal(0, 0.002)
    understeer = MASS / (FRONT + REAR) * (REAR / front - FRONT / rear)
    ramp = np.ones(10 * RATE) / (10 * RATE)
    speed = np.convolve(levels(random, count + len(ramp) - 1, 50 * RATE, *speeds), ramp, "valid")
    # The driver steers for the bends' lateral acceleration, with small corrections on top.
    wanted = 1.2 * wander(random, count, 6 * RATE, RATE) + 0.25 * wander(random, count, RATE / 2, RATE / 5)
    angle = wanted * ((FRONT + REAR) / speed**2 + understeer)
    tilt = bank * wander(random, count, 20 * RATE, 2 * RATE)

    def forces(x, wheels, forward):
        return front * (wheels - (x[0] + FRONT * x[1]) / forward), rear * (REAR * x[1] - x[0]) / forward

    table = np.column_stack([np.interp(t - delay, t, angle), speed, tilt]).tolist()

    def rates(x, now):
        k = min(int(now * RATE), count - 2)
        share = now * RATE - k
        wheels, forward, slope = (a + share * (b - a) for a, b in zip(table[k], table[k + 1], strict=True))
        ahead, behind = forces(x.tolist(), wheels, forward)
        return (ahead + behind) / MASS - forward * x[1] - G * slope, (FRONT * ahead - REAR * behind) / INERTIA

    x = integrate.odeint(rates, [0, 0], t, rtol=1e-4, atol=1e-5, hmax=1 / RATE)
    noise = random.standard_normal((5, count))
    sideways = sum(forces(x.T, np.array(table)[:, 0], speed)) / MASS
    signals = {
        "steering": np.round((ratio * angle + offset) / ratio / 1e-4) * ratio * 1e-4,
        "speed": speed + 0.03 * noise[0],
        "yaw_rate": x[:, 1] + gyro_bias + 0.002 * noise[1],
        "lateral_acceleration": sideways + random.normal(0, 0.1) + 0.1 * noise[2],
        "lateral_speed": x[:, 0] + 0.02 * noise[3],
        "bank": tilt + 0.002 * wander(random, count, RATE),
    }
    truth = {"front_stiffness": front, "rear_stiffness": rear, "steering_ratio": ratio, "steering_offset": offset}
    truth |= {"steering_delay": delay, "gyro_bias": gyro_bias, "understeer_gradient": np.degrees(understeer) * G}
    return Log(t, signals, truth, {"bank": tilt})
