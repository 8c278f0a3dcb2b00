import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import INJECTION_TEXT, invoke_cli

# Returns the viewport coordinates of the projection's first item with the given title.
LOCATE_ITEM_SCRIPT = """title => {
    const renderer = Bokeh.documents[0].get_model_by_name("items");
    const data = renderer.data_source.data;
    const index = data.name.indexOf(title);
    const plot = Bokeh.index.find_one(renderer).plot_view;
    plot.el.scrollIntoView();
    const canvas = plot.canvas_view.el.getBoundingClientRect();
    return [canvas.x + plot.frame.x_scale.compute(data.x[index]), canvas.y + plot.frame.y_scale.compute(data.y[index])];
}"""
X_RANGE_END_SCRIPT = 'Bokeh.index.find_one(Bokeh.documents[0].get_model_by_name("items")).plot_view.model.x_range.end'
CHROMIUM_ARGUMENTS = ["--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS)
        yield browser.new_page(viewport={"width": 1280, "height": 1000})


@pytest.fixture
def report_path(demo_directory):
    return demo_directory / "w" / "reports" / "2025-05-01.html"


def test_report_renders_offline_and_escapes_markup(report_path, page):
    console_messages = []
    page_errors = []
    requested_urls = []
    page.on("console", lambda message: console_messages.append(message))
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(report_path.as_uri())
    page.wait_for_selector("#projection canvas")
    while not page.evaluate("Bokeh.documents[0].is_idle"):
        page.wait_for_timeout(100)

    section_ids = page.locator("section").evaluate_all("sections => sections.map(section => section.id)")
    assert section_ids == ["sample-users", "user-tags", "health", "accuracy", "coverage", "projection"]
    images = page.locator("figure img")
    loaded_image_count = images.evaluate_all("images => images.filter(image => image.naturalWidth).length")
    assert loaded_image_count > 80
    assert INJECTION_TEXT in page.locator("#user-tags").inner_text()

    page.mouse.move(*page.evaluate(LOCATE_ITEM_SCRIPT, INJECTION_TEXT))
    page.locator(".bk-tooltip-content", has_text=INJECTION_TEXT).first.wait_for()
    initial_range_end = page.evaluate(X_RANGE_END_SCRIPT)
    page.mouse.wheel(0, -300)
    page.wait_for_timeout(500)
    assert page.evaluate(X_RANGE_END_SCRIPT) < initial_range_end

    assert [message.text for message in console_messages if message.type in ("error", "warning")] == []
    assert page_errors == []
    assert requested_urls == [report_path.as_uri()]
    assert page.locator("img[src=x]").count() == 0


def test_report_is_smaller_than_three_megabytes(report_path):
    assert report_path.stat().st_size < 3_000_000


def test_show_ids_writes_user_ids_only_outside_warehouse(demo_directory, report_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    invoke_cli("report", "--warehouse", demo_directory / "w", "--show-ids")
    html_with_ids = (tmp_path / "hvacf-report-2025-05-01.html").read_text()
    stored_html = report_path.read_text()
    assert len(re.findall(r"c\d{4} bought", html_with_ids)) == 6
    assert len(re.findall(r"Customer \d bought", stored_html)) == 6
    stored_content, _, _ = stored_html.partition("</main>")
    assert not re.search(r"\bc\d{4}\b", stored_content)
