import signal
import subprocess
import sys

import pytest

PROGRAM = """
import signal, threading, time
from fdjax.cli import interrupt
interrupt._CLEAN_UP_SECONDS = 0.3

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def in_a_finaliser():
    Finalised()
    time.sleep(50)

def caught():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        time.sleep(50)

def beside_a_thread():
    threading.Thread(target=time.sleep, args=(50,)).start()
    signal.raise_signal(signal.SIGINT)

interrupt.run_interruptibly(%s)
"""


@pytest.mark.parametrize("command", ["in_a_finaliser", "caught", "beside_a_thread"])
def test_ctrl_c_always_ends_the_command(command):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM % command],
        capture_output=True,
        text=True,
        timeout=40,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr.count("\n")) == (130, 1), done.stderr
