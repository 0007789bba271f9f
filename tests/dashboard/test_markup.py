import httpx
import numpy as np
from playwright.sync_api import expect

from tests.dashboard.pages import OUTPUT, chart, plotted, region
from tests.plants import valve, valve_spec

FIRST, SECOND = "<b>a</b><img src=x>", '<a href="x">%{y}</a>'
RESULT, UNIT, TAG = "<i>$y$</i>&amp;", "<sup>kg</sup>", "<script>alert(1)</script>"
INJECTED = "main :is(img, i, sup, script, svg a, tspan, a[href=x])"


def test_names_units_tags_and_reasons_with_markup_show_as_text(visit, client):
    model = {"kind": "regression", "parameters": {FIRST: {"unit": UNIT}}}
    client.create("marked", {"inputs": [FIRST, SECOND], "outputs": [RESULT], "tags": {TAG: TAG}, "model": model})
    u, y = valve(0, 2000)
    client.post_samples("marked", np.c_[u, u], y)
    reason = client.theta("marked")["parameters"][FIRST]["reason"]
    assert SECOND in reason

    page = visit("sessions/marked")
    for text in (FIRST, UNIT, reason):
        expect(page.get_by_role("article").first).to_contain_text(text)
    expect(region(page, "Output").locator("header").first).to_contain_text(RESULT)
    expect(region(page, "Excitation").locator(".tag")).to_have_text([FIRST, SECOND])
    expect(region(page, "Forecast").locator(".outcome")).to_contain_text(RESULT)
    plotted(page, OUTPUT)
    for label in (f"{FIRST} over time", "Input"):
        plotted(page, label)
        chart(page, label).hover()
        expect(chart(page, label).locator(".tip")).to_contain_text(FIRST)
    expect(page.locator(INJECTED)).to_have_count(0)

    page.get_by_role("link", name="Fleet").click()
    page.get_by_label("Search sessions").fill("marked")
    page.get_by_label("Parameter to compare").fill(FIRST)
    page.keyboard.press("Enter")
    expect(page.locator("td.id")).to_contain_text(f"{TAG}:{TAG}")
    expect(page.get_by_role("list", name="Not trusted")).to_contain_text(UNIT)
    expect(page.locator(INJECTED)).to_have_count(0)


def test_the_ticks_of_tiny_values_need_no_inline_style(visit, client):
    u, y = valve(0, 100)
    client.create("tiny", valve_spec())
    client.post_samples("tiny", u, 1e-22 * y)
    page = visit("sessions/tiny")
    plotted(page, OUTPUT)
    expect(chart(page, OUTPUT).locator(".ytick").last).to_contain_text("e−21")


def test_the_policy_stops_inline_scripts_and_styles(visit):
    page = visit(refusals=["Content Security Policy"])
    outcome = page.evaluate("""() => {
        const add = (tag, text) => document.head.appendChild(document.createElement(tag)).append(text);
        add("script", "window.ran = true");
        add("style", "body { display: none }");
        return [window.ran ?? false, getComputedStyle(document.body).display];
    }""")
    assert outcome == [False, "block"]


def test_only_the_dashboards_own_files_are_served_and_each_only_once(server):
    with httpx.Client(base_url=server.url, trust_env=False, verify=False, timeout=60) as http:
        assert "default-src 'none'" in http.get("/").headers["content-security-policy"]
        for name in ("assets.py", "..%2Fassets.py", "index.html", "styles"):
            assert http.get(f"/dashboard/{name}").status_code == 404
        plotly = http.get("/dashboard/plotly.min.js")
        assert plotly.num_bytes_downloaded < len(plotly.content) / 2
        assert http.get(plotly.url, headers={"If-None-Match": plotly.headers["etag"]}).status_code == 304
