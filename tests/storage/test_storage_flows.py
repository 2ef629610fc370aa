"""The two ready configs, from the command line, with nothing on this machine to begin with."""

import json

import layouts
import pytest
from layouts import KEEP

from fdjax.cli.main import main

pytestmark = pytest.mark.slow


@pytest.fixture
def quick(tiny):
    settings = tiny | {"vae_train.steps": 2, "train.steps": 2, "augment.relit_copies": 0, "trunk.blocks": 1}
    return [f"--{name}={value}" for name, value in settings.items()]


def test_armnetbench_from_the_hub_with_run_and_cache_in_a_bucket(
    hub, bucket, quick, another_machine, tmp_path, monkeypatch, capsys
):
    takes = [("stack", "teleoperated", "successful")] * 3
    takes += [("stack", "act", outcome) for outcome in ["successful"] * 4 + ["failure", "suboptimal"]]
    takes += [("pour", "<b>pi0", outcome) for outcome in ("successful", "failure")]
    dataset = hub.put_folder("armnet/bench", layouts.benchmark(tmp_path / "bench", takes))
    monkeypatch.setenv("FDJAX_CACHE", "gs://lab/cache")
    run, out = "gs://lab/runs/armnet", tmp_path / "report"

    assert main(["train", dataset, "--config", "armnetbench", "--out", run, *quick]) == 0
    record = json.loads(bucket.objects["runs/armnet/run.json"].content)
    assert sorted(item["episode_index"] for item in record["trained"] + record["held_out"]) == [0, 1, 2]
    assert [name for name in bucket.uploads if name.endswith(".safetensors")][-1].endswith(
        "detector.safetensors"
    )
    assert not [name for name in bucket.objects if "/checkpoints/" in name or name.endswith(".lock")]

    another_machine("second")
    assert main(["calibrate", run, dataset, "--alpha", "0.25", "--allow-blind"]) == 0
    (stored,) = (item for name, item in bucket.objects.items() if "/calibrations/" in name)
    assert [item["episode_index"] for item in json.loads(stored.content)["episodes"]] == [3, 4, 5, 6, 9]

    another_machine("third")
    capsys.readouterr()
    assert main(["evaluate", run, dataset, "--out", str(out)]) == 0
    metrics = json.loads((out / "metrics.json").read_text())
    assert (metrics["run"], metrics["dataset"], metrics["source"]) == ("armnet", "armnet/bench", "stored")
    assert [
        [cell[name] for name in ("task", "policy", "failures", "successes", "too_few_successes")]
        for cell in metrics["cells"]
    ] == [["pour", "<b>pi0", 1, 1, True], ["stack", "act", 2, 4, False]]
    page, printed = (out / "report.html").read_text(encoding="utf-8"), capsys.readouterr().out
    assert page.count("<b>too few</b>") == printed.count("too few") == 2
    assert "&lt;b&gt;pi0" in page and "<b>pi0" not in page

    embedded = [name for name in bucket.uploads if name.endswith(".npy") and "/latents/" in name]
    # The calibration adds four faults in each of its five successes, and their first views undone.
    assert len(embedded) == len(set(embedded)) == len(takes) + 4 * 5 + 1
    assert not [name for name in hub.downloads if "front" in name]
    assert main(["evaluate", run, dataset, "--out", "gs://lab/report"]) == 2


def test_a_collection_in_a_bucket_trains_and_its_run_lists_what_it_left_out(bucket, quick, tmp_path):
    folder, discarded = tmp_path / "community", KEEP | {"verdict": "discard"}
    layouts.member(
        folder / "alice/pick", {"top": "wrist", "side": "side"}, [KEEP, discarded, KEEP], length=20
    )
    layouts.member(folder / "bob/pick", {"laptop": "wrist"}, seed=10, length=60, fps=30)
    layouts.member(folder / "carol/far", {"top": "top"}, [KEEP])
    (folder / "dave/cut/meta").mkdir(parents=True)
    (folder / "dave/cut/meta/info.json").write_text("{")
    location, run = bucket.put_folder("community", folder), tmp_path / "run"

    assert main(["train", location, "--config", "community", "--out", str(run), *quick]) == 0
    record = json.loads((run / "run.json").read_text())
    used, left_out = (
        {(item["dataset"], item["episode_index"]) for item in items}
        for items in (record["trained"] + record["held_out"], record["left_out"])
    )
    assert used == {("alice/pick", 0), ("alice/pick", 2), ("bob/pick", 0), ("bob/pick", 1)}
    assert left_out == {("alice/pick", 1), ("carol/far", None), ("dave/cut", None)}
    assert sum(name.endswith(".mp4") for name in bucket.downloads) == len(used)
