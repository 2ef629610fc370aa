"""What metrics.json holds, and how it and the page are written."""

import base64
import io
import json
import zlib
from dataclasses import replace

import av
import numpy as np
import pytest
from made_up import AT_ONE, SUCCESS, curve, entry, number_in, numbered, write

from fdjax.data.labels import Label
from fdjax.data.writing.preview import encode_preview
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.assessment import Stored, assess
from fdjax.evaluation.curves import Unscored
from fdjax.evaluation.media import Media, Quality, pack, qualities
from fdjax.evaluation.report import check_replaceable, write_report
from fdjax.evaluation.verdicts import Entry
from fdjax.runtime.score.conformal import Threshold

FAILURE = Label(False, 9, "grasp", "slip")


def outcomes(metrics):
    return [(row["episode_index"], row["outcome"]) for row in metrics["episodes"]]


def test_the_stored_threshold_gives_the_headline_and_the_order(tmp_path):
    entries = [
        entry(0, [-3, -2], SUCCESS),
        entry(1, [0, np.nan], FAILURE),
        entry(2, [0, 2], SUCCESS),
        entry(3, [5, 0], FAILURE),
        Entry(Unscored(4, "its video is missing"), "stack", SUCCESS),
        entry(5, [0, 9], SUCCESS, used_for="calibration"),
        entry(6, [0, 2], FAILURE, used_for="training"),
    ]
    metrics = json.loads(write(tmp_path, entries, AT_ONE)[0].read_text(), parse_constant=pytest.fail)
    assert outcomes(metrics) == [
        (4, "unscored"),
        (3, "missed"),
        (2, "false_alarm"),
        (1, "detected"),
        (6, "detected"),
        (0, "quiet"),
        (5, "excluded"),
    ]
    assert (metrics["detection_rate"], metrics["false_alarm_rate"]) == (pytest.approx(2 / 3), 0.5)
    assert metrics["counts"] == {
        "episodes": 7,
        "unscored": 1,
        "excluded": 1,
        "failures": 3,
        "successes": 2,
        "not_finite": 1,
    }
    unscored, early = metrics["episodes"][:2]
    assert unscored["alarm"] is None
    assert (early["alarm_frame"], early["detection_frame"]) == (6, None)
    assert metrics["over_draws"] is metrics["timer"]["detection_rate"] is None


def test_draws_are_the_headline_only_without_a_calibration():
    entries = [entry(k, [k / 10] * (5 + k), SUCCESS) for k in range(8)] + [entry(8, [0.9] * 30, FAILURE)]
    plain, calibrated = assess(entries, alpha=0.2).metrics, assess(entries, AT_ONE, alpha=0.2).metrics
    assert (plain["source"], plain["threshold"]["source"], plain["detection_rate"]) == ("draws", "dataset", 1)
    assert (calibrated["source"], calibrated["detection_rate"]) == ("stored", 0)
    assert calibrated["over_draws"] == plain["over_draws"]
    assert (calibrated["threshold"]["alpha"], calibrated["over_draws"]["alpha"]) == (0.05, 0.2)
    assert (plain["timer"]["source"], plain["timer"]["detection_rate"]) == ("draws", 1)


def test_each_task_has_its_own_threshold_and_timer():
    thresholds = {"stack": Threshold(1.0, 1), "pour": Threshold(5.0, 1)}
    stored = Stored(0.5, False, True, thresholds, [curve(8, [0] * 2), curve(9, [0] * 6, "pour")])
    metrics = assess([entry(0, [3] * 4, FAILURE), entry(1, [3] * 4, FAILURE, "pour")], stored).metrics
    assert outcomes(metrics) == [(1, "missed"), (0, "detected")]
    assert (metrics["timer"]["source"], metrics["timer"]["detection_rate"]) == ("stored", 0.5)
    assert metrics["auroc"] is metrics["false_alarm_rate"] is None


def test_without_labels_a_band_ranks_by_the_rise_above_it():
    entries = [entry(0, [0, 9]), entry(1, [3, 0]), entry(2, [np.nan, 0])]
    band = replace(AT_ONE, band=True, thresholds={"stack": Threshold(1.0, 19, (0.0, 10.0), (1.0, 1.0))})
    assert outcomes(assess(entries, band).metrics) == [(2, "alarm"), (1, "alarm"), (0, "no_alarm")]
    assert outcomes(assess(entries).metrics) == [(2, "ranked"), (0, "ranked"), (1, "ranked")]


def test_a_report_is_written_when_nothing_could_be_scored(tmp_path):
    metrics, page = write(tmp_path, [Entry(Unscored(0, "too short"), "stack", FAILURE)], AT_ONE)
    assert json.loads(metrics.read_text())["detection_rate"] is None
    assert "1 episode could not be scored" in page.read_text()


@pytest.mark.parametrize("name", ["metrics.json", "report.html"])
def test_only_files_of_fdjax_are_replaced(tmp_path, name):
    write(tmp_path, [entry(0, [0])])
    check_replaceable(tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="did not write it"):
        write(tmp_path, [entry(0, [0])])
    assert (tmp_path / name).read_text() == "mine"
    with pytest.raises(UserError, match="is a file"):
        check_replaceable(tmp_path / name)


def test_an_interruption_leaves_the_last_report_whole(tmp_path):
    before = {path: path.read_bytes() for path in write(tmp_path, [entry(0, [0])])}

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_report(tmp_path, assess([entry(1, [5])]), interrupt, ["wrist"], 10.0)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_preview_has_each_frame_at_its_time_and_each_camera_in_its_shape():
    cameras = [(numbered(k, 121, 162) for k in range(9)), (numbered(8 - k, 60, 60) for k in range(9))]
    preview = encode_preview(cameras, 7.5, 64, 30)
    assert (preview.height, preview.widths) == (60, (80, 60))
    with av.open(io.BytesIO(preview.mp4)) as container:
        stream = container.streams.video[0]
        assert (stream.name, stream.profile, stream.pix_fmt) == ("h264", "Constrained Baseline", "yuv420p")
        frames = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(stream)]
    assert [time for time, _ in frames] == pytest.approx(np.arange(9) / 7.5)
    assert [(number_in(p[:, :80]), number_in(p[:, 80:])) for _, p in frames] == [(k, 8 - k) for k in range(9)]


def test_previews_shrink_as_the_report_grows_but_the_first_stay_large():
    assert set(qualities([100] * 50)) == {qualities([100] * 2500)[100]}
    assert qualities([100] * 9000)[-1].side < qualities([100] * 2500)[-1].side < qualities([100])[0].side


def test_heat_is_full_at_alarms_and_an_unreadable_video_costs_only_the_video():
    def broken():
        raise EpisodeError("frame 3 cannot be decoded")
        yield

    media = Media(np.arange(7), np.ones((5, 1, 1, 1)), [broken()])
    packed = pack(curve(0, [-9, -1, 1.5, 50, np.nan]), Threshold(1.0, 19), media, 10.0, Quality(64, 30))
    data = json.loads(zlib.decompress(base64.b64decode(packed.data)))
    assert (data["heat"], data["problem"], packed.video) == ("04777", "frame 3 cannot be decoded", "")
