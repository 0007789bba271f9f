"""The dashboard in Chromium: a large fleet, a page left open, and what watchers cost the feeds."""

import contextlib
import selectors
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import msgspec
import numpy as np
from playwright.sync_api import Browser

from benchmarks.fleet import SESSIONS, clean_drives, create_cars, drive_fleet
from benchmarks.load import Line, framed
from benchmarks.rows import Row
from benchmarks.sockets import Target
from tests.dashboard.browsers import chromium, hasten
from tests.plants import Car, car_spec
from tests.servers import Server
from thetahat.clients import Client

SCREEN = {"width": 1440, "height": 1300}
WATCHERS = 100
HASTE = 10
# Timed inside the page, so that the driver's own delays stay out of it.
FIRST_ROWS = """new MutationObserver((_, observer) => {
    if (!document.querySelector("td.id a")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => (window.shownAt = performance.now())));
}).observe(document, { childList: true, subtree: true });"""
SEARCH_AND_SORT = """async () => {
    const search = document.querySelector("[type=search]");
    const type = (value) => () => Object.assign(search, { value }).dispatchEvent(new Event("input"));
    const sort = (column) => () => document.querySelector(`th.${column} button`).click();
    const taken = [];
    for (const act of [type("c"), type("car-099"), type(""), sort("fit"), sort("seen"), sort("id")]) {
        const start = performance.now();
        act();
        await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
        taken.push(performance.now() - start);
    }
    return Math.max(...taken);
}"""


@contextlib.contextmanager
def repeating(step: Callable[[], object]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        running.result()


def fleet_rows(browser: Browser, url: str) -> Iterator[Row]:
    drive_fleet(url, create_cars(url, SESSIONS), clean_drives(SESSIONS, 1))
    shown, answered = [], []
    for _ in range(3):
        with browser.new_page(viewport=SCREEN) as page:  # with an empty cache
            page.add_init_script(FIRST_ROWS)
            page.goto(url)
            while not (milliseconds := page.evaluate("window.shownAt")):
                page.wait_for_timeout(100)
            page.get_by_text(f"1–50 of {SESSIONS:,}").wait_for()
            shown.append(milliseconds / 1e3)
            answered.append(page.evaluate(SEARCH_AND_SORT))
    work = f"Fleet view of {SESSIONS:,} sessions"
    yield Row(f"{work}, from a cold start until it is usable", f"{median(shown):.2f} s", "", "2 s", median(shown) < 2)
    yield Row(f"{work}, slowest search or sort", f"{median(answered):.0f} ms")


def heap_row(browser: Browser, url: str, seconds: int = 450) -> Row:
    """The page gets its messages ten times as often as usual, so that each of its buffers fills in the first half."""
    u, y = Car(0).drive(6000)
    with Client(url) as client, client.stream("fast", car_spec()) as stream, browser.new_page(viewport=SCREEN) as page:
        start = time.monotonic()

        def feed() -> None:
            time.sleep(0.01)
            due = np.arange(stream.next_seq, 1000 * (time.monotonic() - start), dtype=int) % len(u)
            if len(due):
                stream.send(u[due], y[due])

        with repeating(feed):
            page.goto(f"{url}/#/sessions/fast")
            hasten(page, HASTE)
            page.evaluate("dispatchEvent(new Event('hashchange'))")
            page.locator(".plot svg").first.wait_for()
            devtools, heaps = page.context.new_cdp_session(page), []
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                page.wait_for_timeout(500)
                devtools.send("HeapProfiler.collectGarbage")
                heaps.append(devtools.send("Runtime.getHeapUsage")["usedSize"] / 1e6)
    # The buffers fill and are thinned about every 190 s, so a leak shows as a floor that rises between two of those.
    middle, last = np.array_split(heaps, 3)[1:]
    work = f"Heap of a page on a 1 kHz session, {seconds} s at {HASTE}× its usual updates"
    ours = f"{min(middle):.1f}–{max(middle):.1f} MB in the middle third, {min(last):.1f}–{max(last):.1f} MB in the last"
    return Row(work, ours, "", "floor within 5%", bool(min(last) < 1.05 * min(middle)))


@contextlib.contextmanager
def watching(url: str, paths: list[str]) -> Iterator[list[bytes]]:
    """Collects the messages that come after each socket's first."""
    lines, heard = [Line(url, path) for path in paths], []
    with selectors.DefaultSelector() as selector:
        for line in lines:
            line.read()
            selector.register(line.socket, selectors.EVENT_READ, line)
        with repeating(lambda: [heard.extend(key.data.read()) for key, _ in selector.select(0.05)]):
            yield heard
    for line in lines:
        line.close()


def watcher_rows(server: Server, rounds: int = 5, seconds: float = 1.0) -> Iterator[Row]:
    """100 feeds send single samples as fast as they are taken, with and without watchers by turns."""
    names, target = create_cars(server.url, WATCHERS), Target(server.url, server.process.pid)
    feeds = [Line(server.url, f"/v1/sessions/{name}/stream?estimate_every=0") for name in names]
    u, y = (column.round(3).tolist() for column in Car(0).drive(2000))
    messages = [framed(msgspec.json.encode({"u": one, "y": other})) for one, other in zip(u, y, strict=True)]
    bursts = [b"".join(messages[start : start + 100]) for start in range(0, len(messages), 100)]
    sent = 0

    def run() -> int:
        nonlocal sent
        before, end = sent, time.perf_counter() + seconds
        while time.perf_counter() < end:
            for feed in feeds:
                feed.send(bursts[sent // 100 % len(bursts)])
            sent += 100
            for feed in feeds:
                target.wait_for(feed, sent)
        return (sent - before) * len(feeds)

    cases = {
        "": [],
        "all on one session": [f"/v1/watch?session={names[0]}"] * WATCHERS,
        "each on another session": [f"/v1/watch?session={name}" for name in names],
        "all on the fleet": ["/v1/watch?every=1"] * WATCHERS,
    }
    results: dict[str, list[tuple[float, float, float]]] = {case: [] for case in cases}
    for _ in range(rounds):
        for case, paths in cases.items():
            with watching(server.url, paths) as heard:
                start = time.perf_counter()
                results[case].append((*target.rate(run), len(heard) / WATCHERS / (time.perf_counter() - start)))
    for feed in feeds:
        feed.close()
    alone, alone_cpu, _ = np.median(results.pop(""), axis=0)
    for case, runs in results.items():
        rate, cpu, updates = np.median(runs, axis=0)
        ours = f"{rate:,.0f}/s, {rate / alone - 1:+.1%} ({cpu:.2f} µs of CPU), {updates:.1f} updates/s each"
        unwatched = f"unwatched {alone:,.0f}/s ({alone_cpu:.2f} µs)"
        yield Row(f"Feeds beside {WATCHERS} watchers, {case}", ours, unwatched, "under 10% less", rate > 0.9 * alone)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        yield from watcher_rows(server)
        with chromium() as browser:
            yield from fleet_rows(browser, server.url)
            yield heap_row(browser, server.url)
