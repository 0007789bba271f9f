"""The system's Firefox, through as much of WebDriver BiDi as a test needs. Playwright drives only its own build."""

import itertools
import json
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.dashboard.browsers import program
from tests.nats_servers import free_ports
from tests.servers import wait_until

OFFLINE = 'user_pref("network.dns.disabled", true);'


class Tab:
    """Elements are named by CSS selectors, and waited for. `faults` has the page's errors."""

    def __init__(self, socket):
        self._socket, self._ids, self.faults = socket, itertools.count(), []
        self._call("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.create", type="tab")["context"]
        self._call("browsingContext.setViewport", context=self._context, viewport={"width": 1400, "height": 1500})

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(120)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def _evaluate(self, expression):
        answer = self._call(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, url, script):
        """`script` runs before the page's own."""
        self._call("script.addPreloadScript", functionDeclaration=f"() => {{ {script} }}")
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def read(self, selector, path="textContent"):
        """A property of the first such element, or None."""
        return json.loads(
            self._evaluate(f"JSON.stringify(document.querySelector({selector!r})?.{path} ?? null)")["value"]
        )

    def _element(self, selector, text=""):
        fits = f"(one) => one.textContent.includes({text!r}) && (one.type === 'file' || one.checkVisibility())"
        found = f"[...document.querySelectorAll({selector!r})].find({fits})"
        return {"sharedId": wait_until(lambda: self._evaluate(found).get("sharedId"), every=0.1)}

    def _act(self, kind, actions):
        self._call(
            "input.performActions", context=self._context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )

    def click(self, selector, text=""):
        origin = {"type": "element", "element": self._element(selector, text)}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, selector, text):
        self._element(selector)
        self._evaluate(f"document.querySelector({selector!r}).focus()")
        self._act("key", [{"type": stroke, "value": key} for key in text for stroke in ("keyDown", "keyUp")])

    def choose_file(self, selector, path):
        self._call("input.setFiles", context=self._context, element=self._element(selector), files=[str(path)])

    def shows(self, selector, text):
        self._element(selector, text)


@contextmanager
def firefox(profile):
    [port] = free_ports(1)
    profile.mkdir()
    (profile / "user.js").write_text(OFFLINE)
    command = [program("firefox-esr", "firefox"), "--headless", "--profile", profile, f"--remote-debugging-port={port}"]
    with (profile / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_until(lambda: "WebDriver BiDi listening" in (profile / "log").read_text(), every=0.1)
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
