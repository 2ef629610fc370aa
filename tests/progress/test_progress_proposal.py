"""`fdjax progress propose`, against a stand-in for a model's server."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import toy

from fdjax.cli.main import main
from fdjax.data.formats.video import decode_image
from fdjax.errors import UserError
from fdjax.progress.proposal import read_proposal


def answer(*pictures):
    stages = [{"name": f"step {i}", "subgoal": "no: {more}", "picture": p} for i, p in enumerate(pictures)]
    return json.dumps({"stages": stages})


def said(content):
    return 200, json.dumps({"choices": [{"message": {"content": content}}]})


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return toy.write(tmp_path_factory.mktemp("data") / "shown", [toy.episode(0, length=10)])


@pytest.fixture
def server(monkeypatch):
    """Gives its `replies` in turn, and the last of them from then on."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers["Authorization"], body))
            status, text = server.replies[min(len(server.requests), len(server.replies)) - 1]
            if status is None:
                return
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    monkeypatch.delenv("FDJAX_VLM_KEY", raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def propose(server, dataset, tmp_path):
    def propose(*replies):
        server.replies = replies
        address = f"http://127.0.0.1:{server.server_port}/v1/"
        options = ["--endpoint", address, "--model", "tiny", "--pictures", "4", "--all-successful"]
        return main(["progress", "propose", str(dataset), "--out", str(tmp_path / "stages.yaml"), *options])

    return propose


def test_the_proposal_is_saved_as_model_labelled(propose, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for another host")
    assert propose(said(f"<think>{{hm}}</think>Sure!\n```json\n{answer(2, 4)}\n```")) == 0
    proposal = read_proposal(tmp_path / "stages.yaml", "shown")
    assert (proposal.labels, proposal.model) == ("model-labelled", "tiny")
    assert [(stage.subgoal, stage.frame) for stage in proposal.plan("look around").stages] == [
        ("no: {more}", 3),
        ("no: {more}", 9),
    ]
    [(path, key, request)] = server.requests
    assert (path, key) == ("/v1/chat/completions", None)
    *parts, question = request["messages"][0]["content"]
    assert "look around" in question["text"] and len(parts) == 8
    picture = decode_image(base64.b64decode(parts[3]["image_url"]["url"].partition(",")[2]))
    assert np.abs(picture.astype(int) - toy.episode(0, length=10).frames[3]).mean() < 5


def test_stages_of_one_name_are_numbered(propose, tmp_path):
    assert propose(said(answer(2, 4).replace("step 1", "step 0"))) == 0
    [plan] = read_proposal(tmp_path / "stages.yaml", "shown").tasks
    assert [stage.name for stage in plan.stages] == ["1. step 0", "2. step 0"]


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("The robot looks around.", "no whole JSON"),
        (None, "no whole JSON"),
        (answer(2, 4)[:-9], "no whole JSON"),
        (answer(3, 2), "must end later"),
        (answer(0, 4), "numbered from 1 to 4"),
        (answer(2, "last"), "picture is 'last'"),
        (answer(), "at least 2"),
    ],
)
def test_a_bad_answer_goes_back_with_its_fault(propose, server, reply, fault):
    assert propose(said(reply), said(answer(2, 4))) == 0
    assert fault in server.requests[1][2]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("reply", "message", "requests"),
    [
        (said("\x1b[2Jno"), "no usable stages", 3),
        ((200, "<html>"), "not answer with a chat completion", 1),
        ((200, '{"choices": []}'), "not answer with a chat completion", 1),
        ((200, " " * 1_000_001), "over 1 MB", 1),
        ((401, "bad key: secret"), "status 401", 1),
        ((302, ""), "status 302", 1),
        ((None, ""), "No answer", 1),
    ],
    ids=range(7),
)
def test_a_bad_server_gets_one_message_and_no_file(
    propose, server, tmp_path, capsys, monkeypatch, reply, message, requests
):
    monkeypatch.setenv("FDJAX_VLM_KEY", "secret")
    assert propose(reply) == 2
    printed = capsys.readouterr().err
    assert message in printed and "secret" not in printed and "\x1b" not in printed
    assert [key for _, key, _ in server.requests] == ["Bearer secret"] * requests
    assert not (tmp_path / "stages.yaml").exists()


def test_an_edited_proposal_is_checked_and_never_overwritten(propose, server, tmp_path):
    path = tmp_path / "stages.yaml"
    propose(said(answer(2, 4)))
    with pytest.raises(UserError, match="those of the dataset shown, not other"):
        read_proposal(path, "other")
    path.write_text(path.read_text().replace("frame: 3", "frame: 12"))
    assert propose(said(answer(2, 4))) == 2 and len(server.requests) == 1
    with pytest.raises(UserError, match="must end later"):
        read_proposal(path, "shown")
