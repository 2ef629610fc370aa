"""The tutorial's code, on the run that `make demo` has left."""

import json
import re
import shutil
from itertools import groupby
from pathlib import Path

import pytest
from PIL import Image, ImageSequence

ROOT = Path(__file__).parents[2]


@pytest.mark.tutorial
def test_the_demo_detects_and_the_tutorial_runs_on_it(tmp_path, monkeypatch):
    assert json.loads((ROOT / "fdjax-demo/report/metrics.json").read_text())["auroc"] > 0.9
    shutil.copytree(ROOT / "fdjax-demo/run", tmp_path / "fdjax-demo/run")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FDJAX_CACHE")  # The demo's latents are in the user's own cache.
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        exec(block, names)
    assert (len(names["demos"]), len(names["rollouts"]), sum(names["labels"].values())) == (40, 66, 44)
    assert len(names["caught"]) >= 8
    assert 30 < names["step"] == names["offline"].frames[names["offline"].alarms][0]
    assert names["verdict"].alarm and not names["verdict"].fault
    assert len(names["evidence"].surprise) == len(names["offline"].scores)


@pytest.mark.tutorial
def test_the_demo_has_filmed_an_arm_that_goes_back_and_tries_again():
    with Image.open(ROOT / "fdjax-demo/retry.gif") as animation:
        bars = [frame.convert("RGB").getpixel((440, 2)) for frame in ImageSequence.Iterator(animation)]
    driving = [driven for driven, _ in groupby(green > red for red, green, _ in bars)]
    assert driving[:3] == [True, False, True]
