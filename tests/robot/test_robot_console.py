"""The keys in a real terminal, and the live page in a real browser."""

import http.client
import os
import pty
import termios
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import toy
from browser import chromium
from playwright.sync_api import expect
from rig import Rig

from fdjax.runtime import Console, Verdict
from fdjax.runtime.records.rollouts import read_rollouts

MARKUP = """<img src=x onerror="document.title='run'">"""


@pytest.fixture
def rig(bundle):
    rig = Rig(bundle, on_alarm="log", reset_policy=dict)
    for step in range(20):
        rig.step(30 + step)
    return rig


@pytest.fixture(scope="module")
def browser():
    with chromium() as context:
        yield context


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_keys_stop_retry_and_mark_and_leave_the_terminal_as_it_was(rig, monkeypatch):
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)
    with os.fdopen(theirs) as terminal:
        monkeypatch.setattr("sys.stdin", terminal)
        os.write(ours, b"r\n")
        with Console(rig.guard, page=False):
            for typed, driver in ((b" ", "hold"), (b"r", "retry"), (b"git log", "hold"), (b"G", "policy")):
                os.write(ours, typed)
                until(lambda driver=driver: rig.guard.driver == driver)
            os.write(ours, b"f")
            until(lambda: rig.monitor.last_mark)
        assert termios.tcgetattr(theirs) == before
    os.close(ours)
    (rollout,) = read_rollouts(rig.monitor.bundle.records, rig.monitor.manifest.detector)
    assert rollout.success is False and rig.guard.retries == 1


def test_the_page_shows_the_alarm_and_its_buttons_command_the_arm(rig, browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    with Console(rig.guard, keys=False) as console:
        page.goto(console.url)
        expect(page.locator("#score")).to_contain_text(f"Score {rig.guard.verdict.score:#.3g}")
        pixel = "document.querySelector('#views canvas').getContext('2d').getImageData(2, 2, 1, 1).data"
        heat = 0 * rig.guard.verdict.heat
        rig.guard.verdict = Verdict(1.0, threshold=2.0, heat=heat)
        expect(page.locator("#score")).to_contain_text("Score 1.00")
        plain = page.evaluate(f"[...{pixel}]")
        assert plain[:3] == rig.guard.frames["wrist"][2, 2].tolist()
        rig.guard.verdict = Verdict(3.0, True, MARKUP, threshold=2.0, provisional=True, heat=heat + 1)
        expect(page.locator("#reason")).to_have_text(MARKUP)
        expect(page.locator("#score")).to_contain_text("provisional threshold 2.00")
        assert page.evaluate(f"[...{pixel}]")[1] < plain[1] and page.title() == "fdjax"
        for button, status in (
            ("Stop", "Holding"),
            ("Release", "The policy drives"),
            ("Retry", "Going back"),
        ):
            page.get_by_role("button", name=button).click()
            expect(page.locator("#status")).to_contain_text(status)
        page.get_by_role("button", name="Success").click()
        expect(page.locator("#said")).to_have_text("Marked a success in rollout 1.")
        page.get_by_role("button", name="Release").focus()
        page.keyboard.press("Space")
        expect(page.locator("#status")).to_contain_text("Holding")
        page.wait_for_timeout(300)
        assert rig.guard.driver == "hold"
    expect(page.locator("#status")).to_contain_text("No connection")
    assert not errors


def test_another_page_cannot_command_the_arm_even_with_the_address(rig, browser):
    class Other(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            form = f"<form method=post target=sink action={console.url}release></form>"
            self.wfile.write(f"{form}<iframe name=sink></iframe><iframe src={console.url}></iframe>".encode())

    rig.guard.hold()
    with Console(rig.guard, keys=False) as console, ThreadingHTTPServer(("127.0.0.1", 0), Other) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        page.evaluate(
            "url => fetch(url + 'release', {method: 'POST', mode: 'no-cors'}).catch(() => {})", console.url
        )
        assert (
            page.evaluate("url => fetch(url + 'state').then(() => 'read', () => 'refused')", console.url)
            == "refused"
        )
        with page.expect_response(lambda response: response.request.method == "POST") as posted:
            page.evaluate("document.forms[0].submit()")
        assert posted.value.status == 403
        assert not any(frame.locator("#status").count() for frame in page.frames)
        other.shutdown()
    assert rig.guard.driver == "hold"


def test_only_the_secret_address_under_a_local_name_answers(rig):
    rig.guard.hold()
    with Console(rig.guard, keys=False) as console:
        address = urlsplit(console.url)

        def status(method, path, host=address.netloc):
            connection = http.client.HTTPConnection(address.netloc)
            connection.request(method, path, headers={"Host": host, "Origin": f"http://{host}"})
            return connection.getresponse().status

        assert address.hostname == "127.0.0.1" and status("GET", address.path) == 200
        assert status("GET", "/") == status("GET", f"{address.path}release") == 404
        assert (
            status("POST", "/guess/release") == status("POST", f"{address.path}release", "robot.test") == 403
        )
    assert rig.guard.driver == "hold"


def test_the_page_is_served_while_the_loop_is_in_a_step(rig):
    answers = []

    def ask(target):
        address = urlsplit(console.url)
        connection = http.client.HTTPConnection(address.netloc, timeout=30)
        connection.request("GET", f"{address.path}state")
        answers.append(connection.getresponse().status)

    with Console(rig.guard, keys=False) as console:
        rig.drive = ask
        rig.guard.see({"wrist": toy.episode(0).frames[0]}, rig.pose)
        rig.guard.command(rig.pose)
    assert answers == [200]
