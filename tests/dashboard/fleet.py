"""The sessions that the tests look at and leave unchanged. Each has the tag fleet:fixed."""

import numpy as np

from tests.plants import Car, car_spec, valve, valve_spec

TAGS = {"fleet": "fixed"}
SPIKE_AT, SPIKE = 1234, 77.0
LOADED_AT_SECONDS = 400


def create_fleet(client):
    def add(session, spec, u, y):
        client.create(session, spec | {"tags": TAGS | spec.get("tags", {})})
        client.post_samples(session, u, y)

    u, y = Car(1).drive(800)
    y[SPIKE_AT] = SPIKE
    add("a-healthy", car_spec(tags={"depot": "north"}), u, y)

    car = Car(2)
    before = car.drive(LOADED_AT_SECONDS)
    car.mass += 400
    add("b-loaded", car_spec(), *map(np.concatenate, zip(before, car.drive(300), strict=True)))

    u, y = valve(3, 2000)
    twins = valve_spec(inputs=["left", "right"], learner={"kind": "gradient"})
    add("c-twins", twins, np.c_[u, u], y)
    bounded = {"kind": "regression", "parameters": {"u": {"initial": 10, "max": 50}}}
    add("d-pinned", valve_spec(model=bounded), u[:1500], y[:1500])
