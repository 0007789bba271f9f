"""Ways to read and work the page."""

from itertools import pairwise

from playwright.sync_api import expect

from tests.servers import wait_until

OUTPUT = "Measured and predicted output"
COMPARISON = "The parameter in each session"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
LOSING_THE_SERVER = ["net::ERR_", "WebSocket connection", "status of 50"]


def chart(page, label):
    return page.get_by_role("img", name=label, exact=True)


def plotted(page, label, condition=lambda plot: True):
    """What plotly.js was given for a chart, once it is drawn and the condition holds."""
    plot = chart(page, label).locator(".plot")
    expect(plot.locator(".xtick").first).to_be_attached()

    def read():
        found = plot.evaluate("({data, layout}) => JSON.parse(JSON.stringify({data, layout}))")
        return condition(found) and found

    return wait_until(read, every=0.1)


def x_range(plot):
    return plot["layout"]["xaxis"]["range"]


def segments(trace):
    """The (from, to) on the x axis of each straight piece of a line or of a band's outline."""
    points = list(zip(trace["x"], trace["y"], strict=True))
    return [sorted((a[0], b[0])) for a, b in pairwise(points) if None not in (*a, *b)]


def spans(plot, x):
    """Whether anything is drawn across x."""
    lines = [trace for trace in plot["data"] if "lines" in trace["mode"]]
    return any(start < x < end for trace in lines for start, end in segments(trace))


def listed(page):
    return page.locator("table.sessions tbody a")


def sign_in(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def press(scope, label):
    scope.get_by_role("button", name=label, exact=True).click()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def fact(scope, label):
    return scope.locator(f'div:has(> dt:has-text("{label}")) > dd').first


def number(text):
    return float(text.split()[0].replace("−", "-").replace(",", "").removesuffix("%"))


def drop(page, *paths):
    """Drags files onto the page as the window system would."""
    devtools = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": data})
    devtools.detach()
