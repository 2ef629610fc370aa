"""`fdjax train` as a real process, killed at a chosen moment. benchmarks/kills.py uses it too."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import toy

BRIEF = {
    "vae_train.steps": 60,
    "vae_train.checkpoint_every": 20,
    "train.steps": 120,
    "train.checkpoint_every": 30,
    "model.dropout": 0.1,
}


def train_arguments(dataset, run, trunk):
    settings = toy.tiny_settings(trunk) | BRIEF | {"trunk.blocks": 1}
    return ["train", dataset, "--out", run, *(f"--{n}={v}" for n, v in settings.items())]


@dataclass
class Trial:
    """A new run with an empty cache of latents, so that it embeds too."""

    folder: Path
    dataset: Path
    trunk: Path
    compiled: Path

    def __post_init__(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.run = self.folder / "run"

    def phase(self):
        """As the run's files tell it."""
        if any(".orbax-checkpoint-tmp" in name for name in self._checkpoints("vae", "detector")):
            return "saving"
        if (self.run / "detector.safetensors").exists():
            return "done"
        if str(BRIEF["train.steps"]) in self._checkpoints("detector"):
            return "finishing"
        if (self.run / "checkpoints/detector").exists():
            return "training the detector"
        if (self.run / "vae.safetensors").exists():
            return "embedding"
        if (self.run / "checkpoints/vae").exists():
            return "training the VAE"
        return "sampling features" if (self.run / "run.json").exists() else "starting"

    def train(self, kill_in=None, after=0.0):
        """To the end, or until it has spent `after` seconds in a phase. Gives the seconds in each phase."""
        environment = os.environ | {
            "FDJAX_CACHE": str(self.folder / "cache"),
            "JAX_PLATFORMS": "cpu",
            "JAX_COMPILATION_CACHE_DIR": str(self.compiled),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command = [sys.executable, "-m", "fdjax", *train_arguments(self.dataset, self.run, self.trunk)]
        spent, clock, log = Counter(), time.monotonic(), self.folder / "log"
        with (
            log.open("a") as out,
            subprocess.Popen(command, env=environment, stdout=out, stderr=out) as process,
        ):
            while process.poll() is None:
                phase, now = self.phase(), time.monotonic()
                spent[phase] += now - clock
                clock = now
                if phase == kill_in and spent[phase] >= after:
                    process.kill()
                    return spent
                time.sleep(0.01)
        assert process.returncode == 0, log.read_text()
        return spent

    def result(self):
        """A digest of each file of the run. The logs hold times."""
        files = {str(path.relative_to(self.run)): path for path in self.run.rglob("*") if path.is_file()}
        return {
            name: hashlib.sha256(path.read_bytes()).hexdigest()
            for name, path in files.items()
            if not name.startswith(("logs/", ".lock"))
        }

    def _checkpoints(self, *stages):
        try:
            folders = [self.run / "checkpoints" / stage for stage in stages]
            return [path.name for folder in folders if folder.exists() for path in folder.iterdir()]
        except FileNotFoundError:
            return []
