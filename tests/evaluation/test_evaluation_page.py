"""The report in a real browser."""

from dataclasses import replace

import numpy as np
import pytest
from browser import chromium
from made_up import AT_ONE, SUCCESS, entry, write
from playwright.sync_api import expect

from fdjax.data.labels import Label
from fdjax.evaluation import report as report_module
from fdjax.evaluation.curves import Unscored
from fdjax.evaluation.media import PackedMedia
from fdjax.evaluation.verdicts import Entry

MARKUP = """</script><!--<script> <img src=x onerror="document.title='run'"> "a" 'b' &amp; {{ 1 }}"""

# The number that made_up.numbered drew into the first camera's picture, once the video has settled.
SHOWN_TICK = """async () => {
  const video = document.getElementById("video");
  while (video.seeking || video.readyState < 2) await new Promise((resume) => setTimeout(resume, 10));
  await new Promise((resume) => requestAnimationFrame(() => requestAnimationFrame(resume)));
  const context = new OffscreenCanvas(96, 32).getContext("2d");
  context.drawImage(video, 0, 0);
  const lit = (bit) => context.getImageData(8 * bit + 4, 16, 1, 1).data[1] > 127;
  return [0, 1, 2, 3, 4, 5].reduce((sum, bit) => sum + (lit(bit) << bit), 0);
}"""
HOT_PATCHES = """() => [...document.querySelectorAll("#views canvas")].map((canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const patches = [...Array(data.length / 4).keys()].filter((patch) => data[4 * patch + 3]);
  return patches.map((patch) => [Math.floor(patch / canvas.width), patch % canvas.width]);
})"""


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        yield browser.new_page()


@pytest.fixture
def visit(tab):
    """Opens a report. The test fails if the page logs an error or asks for anything but itself."""
    errors, requests = [], []
    listeners = {
        "pageerror": lambda error: errors.append(str(error)),
        "console": lambda message: message.type == "error" and errors.append(message.text),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def visit(path, fragment=""):
        tab.goto("about:blank")
        tab.goto(path.as_uri() + fragment)
        expect(tab.locator("#episode")).to_have_attribute("aria-busy", "false")
        return tab

    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not errors
    assert all(url.startswith("blob:") or "/report.html" in url for url in requests)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Episode 1 fails at frame 59 and raises an alarm at frame 75, which is tick 25 of 60."""
    entries = [
        entry(0, [-2, -1, -3], SUCCESS),
        entry(1, [-1] * 23 + [4] * 35, Label(False, 59, "grasp", "slip")),
        entry(2, [0, np.nan, 0], SUCCESS),
        entry(3, [0, 0.5, 0], Label(False, 9, "sensing", "frozen camera")),
        Entry(Unscored(4, "its video is missing"), "stack", SUCCESS),
        entry(5, [0, 0, 0], SUCCESS, used_for="calibration"),
    ]
    return write(tmp_path_factory.mktemp("report"), entries, AT_ONE, views=("wrist", "top"))[1]


def listed(page):
    return [int(text.split()[1]) for text in page.locator(".row b").all_text_contents()]


def line_at(page, name):
    return page.locator(f"#chart path.{name}").evaluate("(path) => path.getBoundingClientRect().x")


def test_what_needs_a_look_comes_first(visit, report):
    page = visit(report)
    assert page.locator(".row .badge").all_text_contents() == [
        "Not scored",
        "Missed",
        "False alarm",
        "Detected",
        "Quiet success",
        "Not counted",
    ]
    expect(page.locator("#name")).to_have_text("Episode 3")
    expect(page.locator("#unscored")).to_contain_text("Episode 4: its video is missing")
    expect(page.locator("#headline")).to_contain_text("50.0%")
    page.click("#row-4")
    expect(page.locator("#player")).to_be_hidden()
    assert "No alarm" not in page.inner_text("#episode")
    page.click("#row-2")
    expect(page.locator("#reading")).to_contain_text("score not finite")


def test_the_video_the_curve_and_the_heat_scrub_together(visit, report):
    page = visit(report, "#episode-1")
    expect(page.locator("#reading")).to_contain_text("Frame 75 · 2.5 s · score 4 · threshold 1")
    assert page.evaluate(SHOWN_TICK) == 25
    assert page.evaluate(HOT_PATCHES) == [[], [[1, 3]]]
    alarm, onset = line_at(page, "alarm"), line_at(page, "onset")
    assert line_at(page, "cursor") == pytest.approx(alarm, abs=1)
    for tick in (59, 49, 50, 0):
        page.locator("#scrubber").fill(str(tick))
        assert page.evaluate(SHOWN_TICK) == tick
    expect(page.locator("#reading")).to_contain_text("no score yet")
    assert page.evaluate(HOT_PATCHES) == [[], []]

    box = page.locator("#chart").bounding_box()
    page.mouse.move(onset, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(alarm + (alarm - onset) * 15 / 16, box["y"] + 100, steps=3)
    page.mouse.up()
    expect(page.locator("#reading")).to_contain_text("Frame 90 ")
    assert page.evaluate(SHOWN_TICK) == 30


def test_the_keyboard(visit, report):
    page = visit(report)
    for key in "jjjk":
        page.keyboard.press(key)
    expect(page.locator("#episode")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#reading")).to_contain_text("Frame 75 ")
    assert page.url.endswith("#episode-1")
    for key, frame in (("o", 60), ("ArrowLeft", 57), ("a", 75), ("Shift+ArrowRight", 105)):
        page.keyboard.press(key)
        expect(page.locator("#reading")).to_contain_text(f"Frame {frame} ")
    page.keyboard.press("h")
    assert page.evaluate(HOT_PATCHES) == [[], []]
    page.locator("#scrubber").fill("56")
    page.keyboard.press("Space")
    expect(page.locator("#reading")).to_contain_text("Frame 177 ")
    assert page.evaluate(SHOWN_TICK) == 59


def test_filters_and_search(visit, report):
    page = visit(report)
    page.select_option("#outcome", "false_alarm")
    assert listed(page) == [2]
    page.click("#modes button:text('slip')")
    assert listed(page) == [1]
    page.select_option("#mode", "")
    page.keyboard.press("/")
    page.keyboard.type("Camera fro")
    assert listed(page) == [3]
    page.fill("#search", "5")
    expect(page.locator("#story")).to_contain_text("calibration, so it is in no figure")
    page.fill("#search", "nothing like it")
    expect(page.locator("#name")).to_have_text("No episode matches")


def test_the_colours_follow_the_system(visit, report):
    page = visit(report)
    for scheme, colour in (("dark", "rgb(14, 17, 22)"), ("light", "rgb(244, 245, 248)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_text_stays_text(visit, tmp_path):
    entries = [
        entry(0, [0, 1], Label(False, None, MARKUP, MARKUP), MARKUP),
        *(entry(index, [0, 0], SUCCESS, MARKUP) for index in (1, 2)),
        Entry(Unscored(3, MARKUP), MARKUP, SUCCESS),
    ]
    page = visit(
        write(tmp_path, entries, views=(MARKUP,), alpha=0.5, run=MARKUP, dataset=MARKUP + "\udcff")[1]
    )
    page.click("#modes button")
    assert listed(page) == [0]
    for place in ("h1", "#census", "#unscored", "#task", "#story", "#views", "#mode", "#modes", ".row"):
        assert MARKUP in page.text_content(place)
    assert page.title().startswith(MARKUP)
    assert page.locator("img").count() == 0
    expect(page.locator("#notes")).to_contain_text("made from this dataset's own successes")


def test_features_without_labels_or_a_threshold_give_a_ranking(visit, tmp_path):
    page = visit(write(tmp_path, [entry(0, [-5]), entry(1, [-9, -2])], video=False)[1])
    assert listed(page) == [1, 0]
    assert page.locator("#headline, #metrics, #chart .threshold").count() == 0
    assert "No alarm" not in page.inner_text("body")
    expect(page.locator("#caption")).to_contain_text("No video")
    assert page.evaluate(HOT_PATCHES) == [[[1, 3]]]
    page.keyboard.press("j")
    expect(page.locator("#reading")).to_contain_text("score -5")


def test_2500_episodes_keep_the_document_small(visit, tmp_path, monkeypatch):
    first, pack = [], report_module.pack

    def pack_once(curve, *rest):
        first[:] = first or pack(curve, *rest)
        return PackedMedia(curve.episode_index, *first[1:])

    monkeypatch.setattr(report_module, "pack", pack_once)
    page = visit(write(tmp_path, [entry(index, [-index]) for index in range(2500)])[1])
    page.focus("#list")
    page.keyboard.press("End")
    expect(page.locator("#row-2499")).to_be_in_viewport()
    expect(page.locator("#name")).to_have_text("Episode 2499")
    assert page.evaluate(SHOWN_TICK) == 2
    assert page.locator(".row").count() < 40
    assert page.locator("video").count() == 1


def test_a_file_that_was_cut_short_says_so(visit, report, tmp_path):
    text = report.read_text(encoding="utf-8")
    (tmp_path / "report.html").write_text(text[: text.index('id="media-1"')], encoding="utf-8")
    page = visit(tmp_path / "report.html", "#episode-0")
    expect(page.locator("#story")).to_contain_text("cut short")


def test_progress_is_drawn_only_where_there_is_any(visit, tmp_path):
    plain, progress = entry(0, [0, 1, 2]), np.array([0.5, 0.2, 0.95])
    curve = replace(plain.result, episode_index=1, progress=progress, done=progress > 0.9)
    report = write(tmp_path, [plain, replace(plain, result=curve)], video=False)[1]
    page = visit(report, "#episode-1")
    expect(page.locator("#reading")).to_contain_text("progress 95%, done")
    assert page.locator("#chart path.progress:not(.done)").get_attribute("d").count("L") == 2
    expect(visit(report, "#episode-0").locator("#chart .progress")).to_have_count(0)
