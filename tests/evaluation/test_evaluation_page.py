"""The report in a real browser."""

from dataclasses import replace

import numpy as np
import pytest
import toy
from browser import chromium, firefox
from made_up import AT_ONE, SUCCESS, entry, write
from marionette_driver import Wait
from marionette_driver.keys import Keys
from playwright.sync_api import expect

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.data.labels import Label, read_labels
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


def test_a_handful_of_episodes_is_never_good_enough(visit, tmp_path):
    entries = [
        entry(0, [0.1, 0.2], SUCCESS),
        *(entry(index, [0.1, 2], Label(False)) for index in range(1, 30)),
    ]
    page = visit(write(tmp_path, entries, AT_ONE, video=False)[1])
    expect(page.locator("#conclusion h2")).to_contain_text("Too few labelled episodes")


def test_it_opens_with_a_conclusion_and_counts_and_puts_the_worst_mode_first(visit, tmp_path):
    random = np.random.default_rng(0)
    entries = [entry(index, random.uniform(0, 0.9, 3), SUCCESS) for index in range(30)]
    entries += [
        entry(30 + at, [0, 5 * (at < 19), 0], Label(False, None, "a", "az"[at >= 18])) for at in range(20)
    ]
    entries = [replace(each, policy=f"checkpoint {place % 2}") for place, each in enumerate(entries)]
    page = visit(write(tmp_path, entries, AT_ONE, video=False)[1])
    expect(page.locator("#conclusion h2")).to_have_text(
        "Good enough to guard with: it catches 19 of 20 failures, and stops 0 of 30 successes."
    )
    expect(page.locator("#conclusion p")).to_contain_text(
        "With its stored threshold, expect it to catch 95.0%"
    )
    assert page.locator("#modes tbody th").all_text_contents() == ["z", "a"]
    expect(page.locator("#modes")).to_contain_text("1 of 2 failures")
    assert page.locator("#alphas tbody th").all_text_contents() == ["0.01", "0.05", "0.1", "0.2"]
    assert page.locator("#cells td.text").first.bounding_box()["width"] > 150


def test_a_miss_quotes_its_peak_from_the_onset_on_and_shows_every_channel(visit, tmp_path):
    missed = entry(0, [0.9, 0, 0.4, 0], Label(False, 9))
    channels = {"joints": np.array([0.9, 0, 0.1, 0]), "wrist: worst patches": np.array([0, 0, 0.4, 0])}
    page = visit(
        write(tmp_path, [replace(missed, result=replace(missed.result, channels=channels))], AT_ONE)[1]
    )
    expect(page.locator("#story")).to_contain_text("From the onset on, the peak is 0.4 at frame 12")
    assert page.inner_text("#caption") == ""
    page.keyboard.press("p")
    assert page.locator("#channels figcaption").all_text_contents() == [
        "joints0.1",
        "wrist: worst patches0.4",
    ]
    expect(page.locator("#channels .top")).to_contain_text("worst patches")


def test_a_link_keeps_its_frame_and_never_opens_another_episode(visit, report):
    page = visit(report, "#episode-1-frame-30")
    expect(page.locator("#reading")).to_contain_text("Frame 30 ")
    page.keyboard.press("ArrowRight")
    page.wait_for_url("**/report.html#episode-1-frame-33")
    page.evaluate("location.hash = '#episode-77'")
    expect(page.locator("#name")).to_have_text("There is no episode 77 in this report")
    expect(visit(report, "#episode-77").locator("#player")).to_be_hidden()
    page.fill("#search", "Episode 2")
    assert listed(page) == [2]


def test_the_keys_work_after_a_dropdown_or_a_button(visit, report):
    page = visit(report)
    page.focus("#outcome")
    page.select_option("#outcome", "detected")
    expect(page.locator("#reading")).to_contain_text("Frame 75 ")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#reading")).to_contain_text("Frame 78 ")
    assert page.input_value("#outcome") == "detected"
    page.click("#to-onset")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Pause")


def test_labels_outlast_a_reload_and_are_saved_as_commands_read_them(visit, tmp_path):
    entries = [
        entry(0, [0.5] * 9, Label(False, None, "=1+1", 'a "b", c')),
        *(entry(at, [3 - at] * 9) for at in (1, 2, 3)),
    ]
    page = visit(write(tmp_path, entries, AT_ONE, dataset="to label")[1], "#episode-0-frame-12")
    for key in "njsjfjsu":
        expect(page.locator("#episode")).to_have_attribute("aria-busy", "false")
        page.keyboard.press(key)
    page.reload()
    assert page.locator(".row .yours").all_text_contents() == [
        "Yours: failure from frame 12",
        "Yours: success",
        "Yours: failure",
    ]
    with page.expect_download() as download:
        page.keyboard.press("w")
    download.value.save_as(tmp_path / "labels.csv")
    episodes = Dataset(
        toy.write(tmp_path / "data", [toy.episode(at) for at in range(4)]), DataSettings()
    ).episodes()
    expected = {0: Label(False, 12, "=1+1", 'a "b", c'), 1: SUCCESS, 2: Label(False)}
    assert read_labels(episodes, tmp_path / "labels.csv") == expected
    assert '"\'=1+1"' in (tmp_path / "labels.csv").read_text()


def test_on_a_phone_a_link_shows_the_video_with_play_and_scrolling_does_not_seek(tab, report):
    phone = tab.context.browser.new_context(
        viewport={"width": 390, "height": 664}, has_touch=True, is_mobile=True
    )
    page = phone.new_page()
    page.goto(f"{report.as_uri()}#episode-1")
    for part in ("#name", "#viewer", "#play"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("#chart").scroll_into_view_if_needed()
    box, touch = page.locator("#chart").bounding_box(), phone.new_cdp_session(page)
    points = [[{"x": box["x"] + 300, "y": box["y"] + 200 - 20 * step}] for step in range(6)]
    for kind, at in [("touchStart", points[0]), *(("touchMove", at) for at in points[1:]), ("touchEnd", [])]:
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": at})
    expect(page.locator("#reading")).to_contain_text("Frame 75 ")
    page.tap("#chart", position={"x": 60, "y": 100})
    expect(page.locator("#reading")).not_to_contain_text("Frame 75 ")
    phone.close()


@pytest.mark.slow
def test_firefox_plays_it_takes_the_keys_and_keeps_labels(report, tmp_path):
    with firefox(tmp_path) as browser:

        def wait_for(part, text):
            Wait(browser, 30).until(lambda _: text in browser.find_element("id", part).text)

        def press(key):
            browser.actions.sequence("key", "keyboard").key_down(key).key_up(key).perform()

        browser.navigate(f"{report.as_uri()}#episode-1")
        wait_for("reading", "Frame 75 ")
        assert browser.execute_async_script(f"({SHOWN_TICK})().then(arguments[0])", sandbox=None) == 25
        browser.find_element("id", "to-onset").click()
        browser.execute_script("document.getElementById('outcome').focus()")
        press(Keys.ARROW_RIGHT)
        wait_for("reading", "Frame 63 ")
        assert browser.find_element("id", "outcome").get_property("value") == ""
        press("n")
        wait_for("label", "failure from frame 63")
        browser.refresh()
        wait_for("label", "failure from frame 63")
