"""What the tests of sweeps have in common."""

import time

import yaml

BRIEF = {"vae_train.steps": 4, "train.steps": 4, "augment.relit_copies": 0}
# A baseline compiles sooner. The steps outlast any test, yet end by themselves if pytest is killed.
ENDLESS = {"detector": "rnd", "train.steps": 20_000}
DIVERGING = {"detector": "rnd", "train.learning_rate": 1e9}


def write_sweep(path, **keys):
    path.write_text(yaml.safe_dump(keys, sort_keys=False))
    return path


def wait_for(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return result


def states(found):
    return [item.state for item in found.points]
