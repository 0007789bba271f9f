"""Ways to read and work the page."""

from playwright.sync_api import expect

from tests.servers import wait_until

OUTPUT = "Measured and predicted output"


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
