"""`trainkit serve`, on loopback."""

import base64
import html
import io
import json
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import openai
import pytest
import requests
import uvicorn
from PIL import Image
from starlette.responses import HTMLResponse

import trainkit
from tests.embed import making as embed
from tests.support import TRAINKIT, Process, cli, in_a_browser, train
from tests.text.making import labelled, user
from trainkit import UsageError
from trainkit.workflows.serving import server
from trainkit.workflows.serving.limits import Limits


@contextmanager
def serving(run, api_key=None, **limits):
    model = trainkit.load(run)
    limits = Limits(**{"body_bytes": 200_000, "pixels": 90_000, "tokens": 100, "queue": 32} | limits)
    app = server.application(model, "<b>mine", limits, api_key)
    with server.listening("127.0.0.1", 0) as listener, requests.Session() as client:
        client.trust_env = False
        process = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=process.run, args=[[listener]])
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield SimpleNamespace(
                url=url, app=app, model=model, client=client, post=lambda **body: client.post(f"{url}/predict", **body)
            )
        finally:
            process.should_exit = True
            thread.join()


def holding_the_model(model):
    """The sizes of its batches, and an event for which each of them waits."""
    sizes, may_go = [], threading.Event()

    def wait(_model, _arguments, keywords):
        sizes.append(len(keywords["input_ids"]))
        may_go.wait(30)

    model.model.register_forward_pre_hook(wait, with_kwargs=True)
    return sizes, may_go


def png(side):
    Image.new("RGB", (side, side)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


@pytest.mark.parametrize("kind", ["classifier", "detector", "segmenter"])
def test_a_file_gets_the_answer_of_predict(kind, boxes, request):
    path = boxes / "valid/v01.png"
    with serving(request.getfixturevalue(kind)) as served:
        answer, expected = served.post(files={"file": path.read_bytes()}).json(), served.model(path)
    assert answer.items() >= expected.to_json().items()
    if kind == "segmenter":
        assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(answer["mask"].split(",")[1]))), expected.mask)


def test_an_embedder_takes_the_role_of_each_request():
    embed.make_embedder(prompts={"query": "the ", "document": "very old "})
    embed.make_pairs()
    with serving(train(*embed.SMALL, "data.root=pairs.jsonl")) as served:
        for role, asked in ("query", {}), ("document", {"role": "document"}):
            answer = served.post(json={"text": "a pear"}, params=asked).json()
            assert answer["embedding"] == pytest.approx(served.model("a pear", role=role).tolist(), abs=1e-6)


def test_a_gan_takes_a_seed(photos):
    with serving(
        train("experiment=gan", photos, "trainer.steps=1", "data.batch_size=8", "data.image_size=8")
    ) as served:
        picture = served.post(json={"seed": 7}, params={"plot": True}).json()["picture"]
        pixels = np.array(Image.open(io.BytesIO(base64.b64decode(picture.split(",")[1]))))
        assert np.array_equal(pixels, served.model(7).permute(1, 2, 0))
        assert '{"seed"' in served.post(json={"other": 7}).json()["detail"]


def test_an_answer_keeps_to_the_limit_unasked(chat_model):
    with serving(chat_model, tokens=3) as served:
        assert served.post(json={"text": "a"}).json() == served.model("a", max_tokens=3).to_json()


def test_requests_are_batched_and_the_queue_is_limited(text_classifier):
    texts = [text for text, _ in labelled(7)]
    with serving(text_classifier, queue=6) as served, ThreadPoolExecutor(7) as pool:
        expected = [served.model(text) for text in texts]
        sizes, may_go = holding_the_model(served.model)
        answers = [pool.submit(served.post, json={"text": text}) for text in texts]
        while not any(answer.done() for answer in answers):
            time.sleep(0.01)
        time.sleep(0.2)
        may_go.set()
        answers = [answer.result() for answer in answers]
    assert sorted(answer.status_code for answer in answers) == [200] * 6 + [429] and sum(sizes) == 6 > len(sizes)
    for answer, result in zip(answers, expected, strict=True):
        assert not answer.ok or answer.json()["confidence"] == pytest.approx(result.confidence, abs=1e-5)


def test_one_bad_request_in_a_batch_fails_alone(text_classifier):
    def fail_on_long_texts(_model, _arguments, keywords):
        if keywords["input_ids"].shape[1] > 12:
            raise RuntimeError("poison")

    with serving(text_classifier) as served, ThreadPoolExecutor(4) as pool:
        _, may_go = holding_the_model(served.model)
        served.model.model.register_forward_pre_hook(fail_on_long_texts, with_kwargs=True)
        threading.Timer(0.3, may_go.set).start()
        answers = pool.map(lambda text: served.post(json={"text": text}), ["pear", "saw", "pear " * 20, "pear"])
        assert [answer.status_code for answer in answers] == [200, 200, 500, 200]


def test_bad_and_large_requests_are_refused(classifier, text_classifier, photos):
    path = photos / "red/0-0.png"
    with serving(classifier) as served:
        bodies = [
            (413, {"files": {"file": bytes(300_000)}}),
            (413, {"data": iter([b"a" * 300_000]), "headers": {"Content-Type": "application/x-www-form-urlencoded"}}),
            (413, {"files": {"file": png(400)}}),
            (422, {"files": {"file": b"no image"}}),
            (422, {"files": {"file": ("list.csv", f"path\n{path}\n")}}),
            (422, {"json": {"text": str(path)}}),
            (422, {"data": {"file": str(path)}}),
            (403, {"files": {"file": png(9)}, "headers": {"Origin": "http://example.test"}}),
            (403, {"files": {"file": png(9)}, "headers": {"Host": "example.test"}}),
            (200, {"files": {"file": png(9)}}),
        ]
        assert [served.post(**body).status_code for _, body in bodies] == [status for status, _ in bodies]
    with serving(text_classifier) as served:
        bodies = [{"text": "pear " * 200}, {"text": None}, [], {"other": "a"}, {"text": ""}, {"text": "a \ud800"}]
        assert [served.post(json=body).status_code for body in bodies] == [413, 422, 422, 422, 422, 422]
        as_a_text = served.model(str(path)).confidence
        assert served.post(json={"text": str(path)}).json()["confidence"] == pytest.approx(as_a_text, abs=1e-5)


def test_another_address_needs_a_key(classifier, monkeypatch):
    monkeypatch.delenv("TRAINKIT_API_KEY", raising=False)
    with pytest.raises(UsageError, match="TRAINKIT_API_KEY"):
        cli("serve", classifier, "--host", "0.0.0.0")
    with serving(classifier, api_key="secret") as served:
        keys = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer secret"}]
        assert [served.post(files={"file": png(9)}, headers=key).status_code for key in keys] == [401, 401, 200]
        assert "/predict" in served.client.get(f"{served.url}/openapi.json").json()["paths"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_openai_client_gets_the_answers_of_predict(chat_model):
    with serving(chat_model) as served:
        direct = openai.DefaultHttpxClient(trust_env=False)
        client = openai.OpenAI(base_url=f"{served.url}/v1", api_key="none", max_retries=0, http_client=direct)
        options = {"max_tokens": 12, "seed": 1, "temperature": 2}
        asked = {"model": client.models.list().data[0].id, "messages": [user("a pear")], **options}
        expected = served.model([user("a pear")], **options)
        whole = client.chat.completions.create(**asked)
        pieces = [
            chunk.choices[0].delta.content or "" for chunk in client.chat.completions.create(**asked, stream=True)
        ]
        assert whole.choices[0].message.content == "".join(pieces) == expected and len(pieces) > 4
        assert whole.usage.completion_tokens <= 12
        stopped = client.chat.completions.create(**asked, stop=expected[5:8]).choices[0]
        assert (stopped.message.content, stopped.finish_reason) == (expected.split(expected[5:8])[0], "stop")
        image = [{"type": "image_url", "image_url": {"url": f"{served.url}/health"}}]
        for change, status in ({"n": 2}, 400), ({"max_tokens": 101}, 413), ({"messages": [user(image)]}, 422):
            with pytest.raises(openai.APIStatusError) as refusal:
                client.chat.completions.create(**asked | change)
            assert refusal.value.status_code == status


def test_sigterm_finishes_the_request_in_flight(classifier):
    process = Process(*TRAINKIT, "serve", classifier, "--port", "0")
    port = int(process.until(lambda: "Serving at" in process.output) and re.findall(r":(\d+),", process.output)[0])
    request = requests.Request("POST", "http://127.0.0.1/predict", files={"file": png(9)}).prepare()
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection(("127.0.0.1", port)) as client, client.makefile("rb") as answer:
        client.sendall(f"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n{headers}\r\n".encode())
        assert b"100" in answer.readline()
        process.popen.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        client.sendall(request.body)
        assert b'"label"' in answer.read()
    process.ends_with(0)


TRY_IT = """const page = this.contentDocument, input = page.querySelector('input, textarea'), content = %s;
if (input.type == 'file') {
    const transfer = new DataTransfer();
    transfer.items.add(new File([new Uint8Array(content)], 'a.png'));
    input.files = transfer.files;
} else for (const [name, text] of Object.entries(content)) page.getElementsByName(name)[0].value = text;
const result = page.getElementById('result'), picture = page.getElementById('picture');
page.querySelector('button').click();
new MutationObserver(() => setTimeout(() => document.body.textContent = 'RESULT' + JSON.stringify(
    [page.querySelector('h1').textContent, result.textContent, picture.naturalWidth]) + 'RESULT', 500)
).observe(result, {childList: true});"""


@pytest.mark.parametrize(
    ("kind", "content"),
    [("classifier", png(40)), ("pair_classifier", {"premise": "a <i>pear", "hypothesis": "a saw"})],
    ids=["file", "texts"],
)
def test_the_page_in_a_browser(kind, content, request):
    script = TRY_IT % json.dumps(list(content) if kind == "classifier" else content)
    with serving(request.getfixturevalue(kind)) as served:
        served.app.get("/probe")(lambda: HTMLResponse(f'<iframe src="/" onload="{html.escape(script)}"></iframe>'))
        title, shown, width = in_a_browser(f"{served.url}/probe", "virtual-time-budget=20000")
    assert (title, json.loads(shown)) == ("<b>mine", served.model(content).to_json())
    assert width == 160 * (kind == "classifier")
