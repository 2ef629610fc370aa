"""Store what this release writes, so that tests/released can check that later ones open it.

Run it once for each new run or bundle format, in a checkout of the release:

    PYTHONPATH=tests python tools/store_release.py tests/released/format-N.zip
"""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import toy

import fdjax

SHORT = {"vae_train.steps": 40, "train.steps": 40, "model.width": 16, "augment.relit_copies": 0}


def main(archive: Path) -> None:
    with TemporaryDirectory() as folder, TemporaryDirectory() as cache:
        os.chdir(folder)
        os.environ["FDJAX_CACHE"] = cache
        Path("trunk").mkdir()
        settings = toy.tiny_settings(toy.write_trunk(Path("trunk"), width=8)) | SHORT
        episodes = [toy.episode(seed, 24, knocked=14 if seed == 9 else None) for seed in range(10)]
        toy.write(Path("data"), episodes)

        def keep_unfinished(*_: object) -> None:
            shutil.copytree("run", "unfinished")
            raise KeyboardInterrupt

        with mock.patch("fdjax.commands.train.store_held_out", keep_unfinished):
            try:
                fdjax.train("data", "run", episodes="0:4", overrides=settings)
            except KeyboardInterrupt:
                print("Kept the run as it was before its end.")
        fdjax.train("data", "run", episodes="0:4", overrides=settings)
        fdjax.calibrate("run", "data", all_successful=True, alpha=0.2, episodes="4:8")
        fdjax.score("run", "data", "scores.parquet", episodes="8:10")
        fdjax.export_bundle("run", "bundle")
        for unread in ("run/logs", "unfinished/logs", "unfinished/checkpoints/vae"):
            shutil.rmtree(unread)
        for path in (*Path("run").rglob("*.json"), *Path("unfinished").rglob("*.txt")):
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
        shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
