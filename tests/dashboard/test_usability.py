from playwright.sync_api import expect

from tests.dashboard.pages import COMPARISON, OUTPUT, PHONE, chart, listed, plotted, press, region
from tests.plants import Car, valve_spec

CONTRASTS = """() => {
    const style = getComputedStyle(document.documentElement);
    const light = (name) => style.getPropertyValue(`--${name}`).match(/\\w\\w/g)
        .map((hex) => ((parseInt(hex, 16) / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
    const texts = ["text", "muted", "accent", "event", "trusted", "learning", "unexcited", "invalid"];
    const ratios = texts.flatMap((text) => ["page", "panel", "raised"].map((back) => light(text) / light(back)));
    return ratios.map((ratio) => Math.max(ratio, 1 / ratio));
}"""
SHAPE = """badge => {
    const style = getComputedStyle(badge, "::before");
    return [style.clipPath, style.borderRadius, style.borderTopWidth].join();
}"""


def test_on_a_dark_phone_all_fits_the_screen_and_either_theme_can_be_read(visit):
    page = visit("?search=fleet:fixed", color_scheme="dark", **PHONE)
    page.get_by_role("link", name="a-healthy").first.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="a-healthy").first.tap()
    chart(page, OUTPUT).scroll_into_view_if_needed()
    dark = plotted(page, OUTPUT)["data"][1]["line"]["color"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    assert min(page.evaluate(CONTRASTS)) >= 4.5

    press(page, "Light theme")
    chart(page, OUTPUT).scroll_into_view_if_needed()
    plotted(page, OUTPUT, lambda plot: plot["data"][1]["line"]["color"] != dark)
    assert min(page.evaluate(CONTRASTS)) >= 4.5
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_each_verdict_has_its_own_word_and_shape(visit):
    page = visit()
    badges = [page.locator(f".tiles .badge.{status}") for status in ("trusted", "learning", "unexcited", "invalid")]
    expect(badges[0]).to_be_visible()
    assert len({badge.inner_text() for badge in badges}) == len({badge.evaluate(SHAPE) for badge in badges}) == 4


def test_the_keyboard_alone_finds_opens_and_zooms_a_session(visit):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reached {target}")

    page = visit()
    expect(page.get_by_label("Search sessions")).to_be_visible()
    page.keyboard.type("/a-healthy")
    expect(page.locator("td.id a")).to_have_text(["a-healthy"])
    tab_to(page.locator("td.id a"))
    plotted(page, OUTPUT, lambda plot: plot["layout"]["xaxis"]["range"][1] < 800)
    tab_to(page.get_by_role("button", name="Zoom in"))
    plotted(page, OUTPUT, lambda plot: 390 < plot["layout"]["xaxis"]["range"][0] < 410)


def test_on_a_phone_compare_and_an_events_plots_are_one_tap_away(visit):
    page = visit("?search=fleet:fixed", **PHONE)
    page.get_by_role("button", name="Compare", exact=True).tap()
    expect(chart(page, COMPARISON)).to_be_in_viewport()
    page.get_by_role("link", name="b-loaded").tap()
    region(page, "Events").get_by_role("button").first.tap()
    expect(chart(page, "mass over time")).to_be_in_viewport(ratio=1)


def test_focus_and_place_outlive_paging_dialogs_new_events_and_going_back(visit, client, car):
    for index in range(55):
        client.create(f"paged-{index}", valve_spec())
    page = visit("?search=paged-")
    page.set_viewport_size({"width": 1400, "height": 600})
    for label, first in (("Next", "paged-50"), ("Previous", "paged-0")):
        press(page, label)
        expect(listed(page).first).to_have_text(first)
        expect(page.get_by_role("button", name=label)).to_be_focused()

    link = page.get_by_role("link", name="paged-40")
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    assert top > 500
    for go_back in (page.go_back, page.get_by_role("link", name="Fleet").click):
        link.click()
        expect(page.get_by_role("heading", name="No samples yet")).to_be_visible()
        go_back()
        expect(link).to_be_focused()
        expect(page.get_by_label("Search sessions")).to_have_value("paged-")
        assert page.evaluate("scrollY") == top

    client.post_samples(car, *Car(0).drive(1))
    client.reset(car)
    page.evaluate(f"location.hash = '#/sessions/{car}'")
    press(page, "Export…")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Export…")).to_be_focused()
    events = region(page, "Events").get_by_role("button")
    events.first.focus()
    client.reset(car)
    expect(events).to_have_count(2)
    expect(events.last).to_be_focused()
