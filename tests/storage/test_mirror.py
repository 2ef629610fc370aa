import os
import time
from pathlib import Path

import pytest

from fdjax.errors import UserError
from fdjax.storage import mirror
from fdjax.storage.files import StorageError, write_text

RUN, DETECTOR = "gs://lab/runs/pick", "detector.safetensors"


def written(folder, *names):
    """A second apart."""
    for place, name in enumerate(names):
        write_text(folder / name, name)
        os.utime(folder / name, (time.time() + place,) * 2)
    return folder


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()
    }


def test_a_local_run_is_its_own_mirror(tmp_path):
    folder = written(mirror.local_folder(tmp_path / "run"), "run.json", "checkpoints/1")
    with mirror.sole_writer(folder):
        for step in (mirror.push, mirror.push_whole, mirror.pull_whole):
            step(folder / "checkpoints")
    assert set(contents(tmp_path / "run")) == {"run.json", "checkpoints/1"}
    assert mirror.location_of(folder) == str(tmp_path / "run")
    mirror.remove(folder / "checkpoints")
    assert set(contents(folder)) == {"run.json"}


def test_a_run_travels_in_a_safe_order_and_only_what_changed(bucket, another_machine):
    folder = written(mirror.local_folder(RUN), DETECTOR, "vae", "sample/a", ".lock", "logs/a", "run.json")
    mirror.push(folder)
    mirror.push(folder)
    assert bucket.uploads == [f"runs/pick/{name}" for name in ("run.json", "vae", "logs/a", DETECTOR)]
    another_machine("second")
    there = mirror.local_folder(Path(RUN))
    assert there != folder and there.name == "pick"
    assert contents(there) == {name: name for name in ("run.json", "vae", DETECTOR)}
    assert (mirror.location_of(there), mirror.location_of(there / "vae")) == (RUN, f"{RUN}/vae")
    mirror.push(written(there, "calibrations/a.json") / "calibrations/a.json")
    another_machine("home")
    bucket.downloads.clear()
    assert "calibrations/a.json" in contents(mirror.local_folder(RUN + "/"))
    assert bucket.downloads == ["runs/pick/calibrations/a.json"]


def test_work_that_failed_to_upload_stays_and_goes_up_later(bucket):
    folder = written(mirror.local_folder(RUN), "run.json", "reference", "detector")
    bucket.refuse = lambda method, name: name.endswith("reference")
    with pytest.raises(StorageError, match="Access to gs://lab/runs/pick was refused"):
        mirror.push(folder)
    assert set(bucket.objects) == {"runs/pick/run.json"}
    bucket.refuse = lambda *_: False
    mirror.push(mirror.local_folder(RUN))
    assert bucket.objects["runs/pick/detector"].content == b"detector"


def test_what_is_deleted_in_the_bucket_does_not_come_back(bucket):
    folder = written(mirror.local_folder(RUN), "run.json", "calibrations/a.json", "checkpoints/vae/1")
    mirror.push(folder)
    del bucket.objects["runs/pick/calibrations/a.json"]
    assert set(contents(mirror.local_folder(RUN))) == {"run.json", "checkpoints/vae/1"}
    bucket.objects.clear()
    assert not contents(mirror.local_folder(RUN))


def test_a_checkpoint_resumes_on_a_new_machine(bucket, another_machine):
    folder = written(mirror.local_folder(RUN), "run.json", "checkpoints/vae/100/state")
    (folder / "checkpoints/vae/100/large").write_text("x" * 9_000_000)
    mirror.push(folder)
    mirror.push_whole(folder / "checkpoints/vae")
    another_machine("second")
    there = written(mirror.local_folder(RUN), "checkpoints/vae/50/state")
    written(there, "checkpoints/detector/7/state")
    mirror.pull_whole(there / "checkpoints/vae")
    mirror.pull_whole(there / "checkpoints/detector")
    assert contents(there) == contents(folder)
    mirror.remove(there / "checkpoints")
    assert set(bucket.objects) == {"runs/pick/run.json"}


def test_a_run_that_never_reached_the_bucket_does_not_block_the_next(bucket):
    folder = written(mirror.local_folder(RUN), "run.json")
    with mirror.sole_writer(folder):
        assert not contents(folder)


@pytest.mark.parametrize("name", ["thesis.pdf", "checkpoints/vae.tar"])
def test_a_folder_of_other_files_is_refused_before_any_download(name, bucket):
    bucket.put(f"runs/pick/{name}", b"mine")
    with pytest.raises(UserError, match=f"not a run, such as {name}"):
        mirror.local_folder(RUN)
    assert not bucket.downloads


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("gs://", "Write gs://BUCKET/FOLDER"),
        ("gs://lab/../x", "Write gs://"),
        ("gs://labb/x", "no bucket labb"),
    ],
)
def test_a_bad_address_is_named(bucket, location, message):
    with pytest.raises(UserError, match=message):
        mirror.local_folder(location)
