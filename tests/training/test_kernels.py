"""The same per-device functions on 1 and 4 devices, and under jax.pmap."""

import os
import subprocess
import sys
from pathlib import Path


def test_one_device_four_devices_and_pmap_agree():
    """In a process of its own, since JAX fixes the number of devices as it starts."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    script = Path(__file__).with_name("four_devices.py")
    result = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == ["detector", "vae", "scorer"]
