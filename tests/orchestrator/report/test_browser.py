import random
import shutil

import pytest

from ksect.jobs import subsets
from ksect.orchestrator.report.files import write_reports
from tests.orchestrator.report import samples

NO_BACKGROUND_NETWORKING = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
TOO_WIDE = "document.documentElement.scrollWidth > innerWidth"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no chromium on PATH")
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=NO_BACKGROUND_NETWORKING)


@pytest.fixture
def show(browser):
    """Opens a result's report. Afterwards no page may have said, asked or loaded anything."""
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    events = []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or events.append(request))

    def open_report(result, folder):
        write_reports(result, folder)
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert events == []


def test_users_text_stays_text_in_every_kind_of_report(show, tmp_path):
    for build in samples.BUILDERS:
        folder = tmp_path / build.__name__
        folder.mkdir()
        page = show(build(folder, samples.HOSTILE), folder)
        assert "<script>alert(1)</script><img src=x> [bold red]" in page.inner_text("body")
        assert page.locator("script, img").count() == 0
        assert not page.evaluate(TOO_WIDE)


def test_the_answer_and_its_evidence_in_light_dark_and_narrow(show, tmp_path):
    page = show(samples.bisection(tmp_path), tmp_path)
    assert page.inner_text("h1") == "0031-fuse.patch makes the test fail."
    assert page.locator(".logs").first.locator("mark").all_inner_texts()[:2] == [
        "4.745103",
        "4.995103",
    ]
    assert page.locator("path.line").count() == 3
    page.click(".command")
    selected = page.evaluate("getSelection().toString()")
    assert selected.strip() == "ksect test bisect.yaml --only 0031-fuse.patch"

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.set_viewport_size({"width": 380, "height": 700})
    assert not page.evaluate(TOO_WIDE)


@pytest.mark.parametrize("scattered", [False, True])
def test_100000_patches_and_500_trials_stay_readable(show, tmp_path, scattered):
    result = samples.bisection(tmp_path, size=100_000, position=61_803)
    draw = random.Random(0)
    for trial in range(6, 501):
        near = 61_803 + round(draw.uniform(-1, 1) * 38_000 * 0.98 ** (trial - 6))
        subset = draw.getrandbits(100_000) if scattered else subsets.prefix(near)
        samples.write_trial(tmp_path, trial, subset, "bad" if subset >> 61_802 & 1 else "good")
    page = show(result, tmp_path)

    whole, close_up = page.locator(".map").all()
    assert whole.locator("g").count() == 500
    assert whole.bounding_box()["height"] < 1200
    assert "61,805" in close_up.text_content()
    assert page.locator("h1").bounding_box()["y"] < 200
    assert page.evaluate("document.body.scrollHeight") < 5000
    assert not page.evaluate(TOO_WIDE)
    assert (tmp_path / "report.html").stat().st_size < 500_000
    page.click("summary")
    assert page.locator("details tbody tr").count() == 500


def test_a_sweeps_matrix_links_to_each_job(show, tmp_path):
    result = samples.sweep(tmp_path)
    row = result.jobs[5]
    (tmp_path / row.folder).mkdir(parents=True)
    write_reports(row.result, tmp_path / row.folder)
    page = show(result, tmp_path)
    matrix = page.locator("table").first
    assert matrix.locator("th").all_inner_texts() == ["", "dtype=bf16", "dtype=fp32"]
    matrix.get_by_text("fail", exact=True).click()
    page.wait_for_url("**/jobs/5/report.html")
    assert page.inner_text("h1") == "1 tensor differs."
