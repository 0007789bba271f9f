"""The demo's four simulated cars, and what happens to each."""

from dataclasses import dataclass
from typing import Any

from thetahat.clients.demo import car
from thetahat.clients.demo.car import Car
from thetahat.clients.reading.source import Floats

SIGNALS = {"inputs": ["force"], "outputs": ["speed"], "dt": car.DT, "tags": {"fleet": "demo"}}
PHYSICAL = SIGNALS | {
    "learn_when": "speed > 3",
    "model": {
        "kind": "equations",
        "states": {"speed": "(force - drag*speed**2)/mass - 9.81*rolling"},
        "parameters": {
            "mass": {"initial": 1200, "std": 600, "min": 500, "unit": "kg"},
            "drag": {"initial": 0.3, "std": 0.3, "min": 0, "unit": "kg/m"},
            "rolling": {"initial": 0.02},
        },
    },
}
LOAD, DELAY = 400.0, 0.3


@dataclass(frozen=True)
class Scene:
    seconds: int
    caption: str
    load: float = 0.0
    cruising: bool = False


LOADED_STORY = (
    Scene(400, f"The driver keeps changing speed. The force acts {DELAY} s late, which thetahat is not told."),
    Scene(400, f"The car has taken on {LOAD:.0f} kg.", LOAD),
    Scene(700, "The car cruises at one speed, which says nothing new about its mass.", LOAD, cruising=True),
    Scene(300, "The driver changes speed again, so the mass can be checked.", LOAD),
)
STORY_SECONDS = sum(scene.seconds for scene in LOADED_STORY)


class Vehicle:
    """A car that goes through its scenes, and then starts over."""

    def __init__(
        self, session: str, spec: dict[str, Any], story: tuple[Scene, ...], seed: int, delay: float = 0.0
    ) -> None:
        self.session = session
        self.spec = spec
        self.car = Car(seed, delay=delay)
        self._scenes = [scene for scene in story for _ in range(scene.seconds)]
        self.scene = story[0]

    def next_second(self) -> tuple[Floats, Floats, Floats]:
        samples = round(1 / car.DT)
        self.scene = self._scenes[self.car.samples // samples % len(self._scenes)]
        self.car.mass, self.car.cruising = car.MASS + self.scene.load, self.scene.cruising
        return self.car.drive(samples)

    @property
    def truth(self) -> dict[str, float]:
        return {"mass": self.car.mass, "drag": car.DRAG, "rolling": car.ROLLING}


def demo_fleet() -> list[Vehicle]:
    """The first is the one to watch."""
    return [
        Vehicle("demo-loaded-car", PHYSICAL, LOADED_STORY, 1, DELAY),
        Vehicle("demo-healthy-car", PHYSICAL, (Scene(1, "keeps changing speed"),), 2),
        Vehicle("demo-cruising-car", PHYSICAL, (Scene(1, "only cruises", cruising=True),), 3),
        Vehicle(
            "demo-black-box",
            SIGNALS,
            (Scene(1, "the same car, with no equations given"),),
            4,
        ),
    ]
