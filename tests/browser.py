"""A real browser, for the report and the live page."""

import shutil
from contextlib import contextmanager

import pytest
from marionette_driver.marionette import Marionette
from playwright.sync_api import expect, sync_playwright

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]

# Firefox looks no name up, and so reaches no service of its own.
_OFFLINE = {"network.dns.disabled": True}

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("neither chromium nor google-chrome is on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser.new_context(viewport={"width": 1280, "height": 900})
        browser.close()


@contextmanager
def firefox(folder):
    """Playwright drives only its own build of Firefox, and Marionette drives any."""
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        pytest.skip("Firefox is not on PATH")
    browser = Marionette(
        bin=program, headless=True, port=0, workspace=str(folder), gecko_log=str(folder), prefs=_OFFLINE
    )
    try:
        browser.start_session()
        browser.set_window_rect(width=1280, height=900)
        yield browser
    finally:
        browser.cleanup()
