"""A car or a lorry on hills, with gear shifts, friction brakes, and a torque that acts late and is read noisily."""

import math
from typing import NamedTuple

import numpy as np
from scipy import interpolate

from tests.simulators import Log, levels, wander

G, RATE, FINE = 9.81, 10, 5
TORQUE_LAG, BRAKE_LAG = 0.2, 0.15


class Vehicle(NamedTuple):
    masses: tuple[float, float]
    drag: float
    rolling: float
    efficiency: float
    #: The engine's radians for each metre, in each gear.
    gears: np.ndarray
    #: The engine speeds at which it shifts down and up, in rad/s.
    shifts: tuple[float, float]
    shift_seconds: float
    #: The engine's own drag and its highest torque, in N m.
    torques: tuple[float, float]
    speeds: tuple[float, float]
    #: The driver's hardest braking and acceleration, in m/s².
    limits: tuple[float, float]


CAR = Vehicle((1200, 2400), 0.42, 0.011, 0.9, np.geomspace(45, 7.5, 6), (140, 290), 0.5, (-25, 260), (5, 33), (-2.5, 2))
LORRY = Vehicle(
    (12_000, 40_000), 3.4, 0.007, 0.9, np.geomspace(70, 5.5, 12), (105, 165), 1.2, (-130, 2300), (5, 25), (-1.5, 1)
)


def drive(seed, vehicle=CAR, seconds=600, calm=False, hills=0.02, crests=100):
    """A mixed drive changes its speed every half minute. A calm one cruises, and changes it gently and seldom.

    The grade has a std of `hills`, forgets itself in 500 m, and is smooth over `crests` metres.
    """
    random, count, h = np.random.default_rng(seed), int(seconds * RATE), 1 / (RATE * FINE)
    mass = random.uniform(*vehicle.masses)
    drag, rolling = ([vehicle.drag, vehicle.rolling] * random.uniform(0.8, 1.25, 2)).tolist()
    metres = np.arange(0, 40 * seconds + 100, 5.0)
    slopes = hills * wander(random, len(metres), 100, crests / 5)
    road = interpolate.CubicSpline(metres, slopes)(np.arange(metres[-1])).tolist()
    low, high = (0.75 * vehicle.speeds[1], 0.9 * vehicle.speeds[1]) if calm else vehicle.speeds
    targets = levels(random, count, RATE * (120 if calm else 30), low, high).tolist()
    fidget = ((0.02 if calm else 0.1) * wander(random, count, 2 * RATE, 3)).tolist()
    eagerness, (hardest, briskest) = (0.1, (-0.4, 0.3)) if calm else (0.3, vehicle.limits)
    gears, (least, most) = vehicle.gears.tolist(), vehicle.torques

    speed, place, effort, felt, braking, shifting = targets[0], 0.0, 0.0, 0.0, 0.0, 0.0
    gear = next((k for k, ratio in enumerate(gears) if ratio * speed < vehicle.shifts[1]), len(gears) - 1)
    engine_speed, torque, brake, rows = gears[gear] * speed, 0.0, 0.0, []
    for k in range(count):
        load = drag * speed**2 / mass + G * rolling
        wish = min(max(eagerness * (targets[k] - speed), hardest), briskest) + fidget[k]
        for j in range(FINE):
            grade = road[int(place)]
            # The driver feels the hills, some seconds late.
            effort += h / 3 * (G * grade - effort)
            leverage = vehicle.efficiency * gears[gear]
            needed = mass * (wish + effort + load) / leverage
            torque += h / 0.1 * (min(max(needed, least), most) - torque)
            beyond = (least - needed) * leverage / mass
            brake = beyond if beyond > 0.15 else 0.0
            braking += h / BRAKE_LAG * (brake - braking)
            if shifting > 0:
                # The clutch is open, and the engine's torque only brings it to its new speed.
                engine_speed += (gears[gear] * speed - engine_speed) * min(h / shifting, 1.0)
                shifting -= h
                reported, passed = 0.3 * torque, 0.0
            else:
                engine_speed, reported, passed = gears[gear] * speed, torque, torque
                change = (engine_speed > vehicle.shifts[1]) - (engine_speed < vehicle.shifts[0])
                if change and 0 <= gear + change < len(gears):
                    gear, shifting = gear + change, vehicle.shift_seconds
            felt += h / TORQUE_LAG * (passed * leverage - felt)
            push = (felt - drag * speed**2) / mass - G * rolling * math.cos(grade) - braking
            if j == 0:
                rows.append((speed, push, grade, reported, passed * leverage, engine_speed, brake))
            speed = max(speed + h * (push - G * math.sin(grade)), 0.5)
            place += h * speed

    speeds, pushes, grades, torques, forces, engine_speeds, brakes = np.array(rows).T
    noise = random.standard_normal((6, count))
    signals = {
        "speed": speeds + 0.05 * noise[0],
        "acceleration": pushes + random.normal(0, 0.1) + 0.1 * noise[1],
        "engine_torque": torques + 0.02 * most * noise[2],
        "force": forces + 0.02 * most * noise[2] * vehicle.efficiency * engine_speeds / speeds,
        "engine_speed": engine_speeds + 0.5 * noise[3],
        "brake": 1.0 * (brakes > 0),
        "grade": grades + 0.002 * wander(random, count, 20),
    }
    truth = {"mass": mass, "drag": drag, "rolling": rolling, "road_load": drag * (100 / 3.6) ** 2 + G * rolling * mass}
    return Log(np.arange(count) / RATE, signals, truth, {"grade": grades})
