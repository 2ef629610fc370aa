import json
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fdjax.cli.main import main
from fdjax.errors import UserError
from fdjax.storage.cache import ArrayCache, JsonCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import StorageError, digest
from fdjax.storage.pruning import prune_cache

KEYS = [digest(number) for number in range(6)]
ROWS = np.arange(250_000, dtype=np.float32).reshape(10, -1)
"""1 MB."""
DAY = 86400

_OPENING = """
import json, sys, time
import numpy as np
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.cache import ArrayCache
from fdjax.storage.files import digest
cache = ArrayCache(cache_root() / "latents")
def pause():
    print(flush=True)
    sys.stdin.readline()
"""


def latents():
    return ArrayCache(cache_root() / "latents")


@pytest.fixture
def start():
    """Run a script in another process, up to its first `pause()`."""
    processes = []

    def start(script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes.append(subprocess.Popen([sys.executable, "-c", _OPENING + script], text=True, **pipes))
        assert processes[-1].stdout.readline() == "\n"
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def aged(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)
    return path


def filled():
    """Entry k was last used k and a half days ago."""
    for key in KEYS:
        latents().write(key, [ROWS], len(ROWS))
    return [aged(latents().fetch(key), days + 0.5) for days, key in enumerate(KEYS)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(arrays.arrays(st.sampled_from(["f2", "f4", "i8"]), arrays.array_shapes(max_dims=3)), st.data())
def test_an_array_comes_back_and_any_cut_makes_it_absent(array, data):
    cache = latents()
    cache.write(KEYS[0], np.array_split(array, 2), len(array))
    np.testing.assert_array_equal(cache.read(KEYS[0]), array, strict=True)
    np.testing.assert_array_equal(np.load(cache.fetch(KEYS[0])), array)
    assert KEYS[0] in cache
    os.truncate(cache.fetch(KEYS[0]), data.draw(st.integers(0, cache.fetch(KEYS[0]).stat().st_size - 1)))
    assert KEYS[0] not in cache


def test_a_damaged_value_is_absent():
    cache = JsonCache(cache_root() / "facts")
    cache.put(KEYS[0], {"rows": [1, 2]})
    assert (cache.get(KEYS[0]), cache.get(KEYS[1])) == ({"rows": [1, 2]}, None)
    os.truncate(cache.fetch(KEYS[0]), 5)
    assert cache.get(KEYS[0]) is None


@pytest.mark.parametrize("shared", ["folder", "bucket"])
def test_processes_split_the_work(shared, bucket, start, monkeypatch, another_machine):
    if shared == "bucket":
        monkeypatch.setenv("FDJAX_CACHE", "gs://lab/cache")
    script = """
done = []
for number in range(6):
    with cache.claim(digest(number)) as mine:
        if mine:
            if not done:
                pause()
            cache.write(digest(number), [np.full((3, 2), number)], 3)
            done.append(number)
print(json.dumps(done))
"""
    workers = []
    for name in ("first", "second"):
        workers.append(start(script))
        if shared == "bucket":
            another_machine(name)
    for worker in workers:
        print(file=worker.stdin, flush=True)
    first, second = (json.loads(worker.communicate(timeout=300)[0]) for worker in workers)
    assert first[0] == 0 and second[0] == 1 and sorted(first + second) == list(range(6))
    assert [latents().read(key)[0, 0] for key in KEYS] == list(range(6))


def test_a_killed_writer_leaves_no_claim_and_no_partial_file(root, start):
    writer = start("""
def chunks():
    yield np.zeros((5, 25000), np.float32)
    pause()
with cache.claim(digest(0)):
    cache.write(digest(0), chunks(), 10)
""")
    with latents().claim(KEYS[0]) as mine:
        assert not mine and KEYS[0] not in latents()
    latents().write(KEYS[0], [ROWS], 10)
    prune_cache(older_than_days=1)
    assert len(list(root.rglob("*.partial"))) == 1
    writer.kill()
    writer.wait()
    start("pause()")
    assert not list(root.rglob("*.partial"))
    np.testing.assert_array_equal(latents().read(KEYS[0]), ROWS)
    latents().fetch(KEYS[0]).unlink()
    with latents().claim(KEYS[0]) as mine:
        assert mine


def test_a_full_disk_is_explained_and_loses_nothing_finished(root):
    cache = latents()
    cache.write(KEYS[0], [ROWS], 10)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with pytest.raises(StorageError, match=r"no room to write .*latents.*fdjax cache"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
        try:
            cache.write(KEYS[1], [ROWS], 10)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert KEYS[1] not in cache and not list(root.rglob("*.partial"))
    np.testing.assert_array_equal(cache.read(KEYS[0]), ROWS)


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ([], 6),
        (["--older-than", "2"], 2),
        (["--max-gb", "0.0035"], 3),
        (["--older-than", "5", "--max-gb", "1"], 5),
        (["--max-gb", "0", "--dry-run"], 6),
        (["--max-gb", "0"], 0),
    ],
)
def test_the_command_prunes_the_least_recently_used(flags, kept, root, capsys):
    paths = filled()
    assert main(["cache", *flags]) == 0
    assert [path for path in paths if path.exists()] == paths[:kept]
    size = f"{kept}.0 MB" if kept and "--dry-run" not in flags else "0 bytes"
    assert capsys.readouterr().out.startswith(f"{root}: {size}")


@pytest.mark.parametrize("limit", ["-1", "nan"])
def test_a_senseless_limit_removes_nothing(limit, capsys):
    paths = filled()
    assert main(["cache", f"--max-gb={limit}"]) == 2
    assert "--max-gb" in capsys.readouterr().err and all(path.exists() for path in paths)


def test_pruning_takes_only_what_fdjax_wrote(root, tmp_path):
    key = KEYS[0]
    theirs = [
        "thesis.pdf",
        "latents/notes.npy",
        f"latents/zz/{key}.npy",
        "downloads/film.mp4",
        "compiled/main.o",
        "mirrors/debian/Release",
        "locks/claim-form.pdf",
        "latents/.draft.partial",
        f"other-program/{key[:2]}/{key}.npy",
        f"../../elsewhere/{key}.npy",
    ]
    ours = [
        f"vae/{key}.safetensors",
        f"scales/{key}.json",
        f"motion/{key[:2]}/{key}.npy",
        f"motion/{key[:2]}/.{key}.npy.{key}.partial",
        f"compiled/jit_step-{key * 2}-cache",
        f"downloads/{key}/pick/meta/info.json",
        f"mirrors/{key}/files/pick/run.json",
        f"locks/claim-latents-{key}",
    ]
    for name in theirs + ours:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")
        aged(root / name, 100)
    (root / "latents" / key[:2]).symlink_to(tmp_path / "elsewhere")
    JsonCache(root / "facts").put(key, 1)
    (usage,) = prune_cache(max_gb=0)
    assert [name for name in theirs + ours if (root / name).exists()] == theirs
    assert not usage.kinds and usage.removed.files == 7


def test_pruning_spares_what_a_running_command_has_used(start):
    paths = filled()
    reader = start("assert digest(5) in cache\npause()\nprint(cache.read(digest(5)).shape)")
    (usage,) = prune_cache(max_gb=0)
    assert [path for path in paths if path.exists()] == paths[5:] and usage.in_use.files == 1
    assert reader.communicate("\n", timeout=300)[0] == "(10, 25000)\n"
    assert not prune_cache(max_gb=0)[0].kinds


def test_a_bucket_serves_a_new_machine_from_one_listing(bucket, monkeypatch, another_machine):
    latents().write(KEYS[0], [ROWS], 10)
    monkeypatch.setenv("FDJAX_CACHE", "gs://lab/cache")
    assert KEYS[0] in latents()
    JsonCache(cache_root() / "facts").put(KEYS[0], [1])
    another_machine("second")
    cache, before = latents(), bucket.requests
    assert [key in cache for key in KEYS] == [True] + [False] * 5
    assert bucket.requests - before < 3 and not bucket.downloads
    cache.prefetch(KEYS)
    np.testing.assert_array_equal(cache.read(KEYS[0]), ROWS)
    os.truncate(cache.fetch(KEYS[0]), 200)
    np.testing.assert_array_equal(cache.read(KEYS[0]), ROWS)
    assert len(bucket.downloads) == 2
    assert JsonCache(cache_root() / "facts").get(KEYS[0]) == [1]


def test_a_claim_in_a_bucket_lapses(bucket, monkeypatch):
    monkeypatch.setenv("FDJAX_CACHE", "gs://lab/cache")
    for age, expected in ((30, False), (90, True)):
        bucket.put(f"cache/locks/claim-latents-{KEYS[0]}", b"", age)
        with latents().claim(KEYS[0]) as mine:
            assert mine == expected


def test_a_bucket_is_pruned_only_while_nobody_uses_it(bucket, monkeypatch):
    monkeypatch.setenv("FDJAX_CACHE", "gs://lab/cache")
    latents().write(KEYS[0], [ROWS], 10)
    theirs = f"cache/other/{KEYS[0][:2]}/{KEYS[0]}.npy"
    bucket.put(theirs, b"x")
    for age, left in ((0, 1), (90, 0)):
        bucket.put(f"cache/locks/user-{KEYS[1]}", b"", age)
        assert prune_cache(max_gb=0)[0].in_use.files == left
        assert sum(name.endswith(".npy") for name in bucket.objects) == 1 + left
    assert theirs in bucket.objects and f"cache/locks/user-{KEYS[1]}" not in bucket.objects


def test_another_kind_of_address_is_refused(monkeypatch):
    monkeypatch.setenv("FDJAX_CACHE", "s3://lab/cache")
    with pytest.raises(UserError, match="FDJAX_CACHE is s3://lab/cache"):
        latents()
