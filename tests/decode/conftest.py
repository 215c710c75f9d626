"""Real models and transformers where they can be had, and a made-up Hugging Face Hub on this machine."""

import hashlib
import importlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from labkit.decode import WeightsUnavailable, load_checkpoint
from tests.decode.grammar.toys import train_tokenizer
from tests.decode.llama_models import SMOLLM2

COMMIT = "c0" * 20
REQUIRED = bool(os.environ.get("LABKIT_REQUIRE_REFERENCE"))


@pytest.fixture(scope="session")
def transformers():
    need = importlib.import_module if REQUIRED else pytest.importorskip
    need("torch").set_num_threads(1)  # so that the reference does not depend on how its work was shared out
    return need("transformers")


def real_model(*name):
    try:
        return load_checkpoint(*name)
    except WeightsUnavailable as error:
        if REQUIRED:
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def pythia():
    return real_model()


@pytest.fixture(scope="module")
def smollm2():
    return real_model(SMOLLM2)


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, path = self.server, self.path.partition("?")[0]
        if "/lab/" in path:  # the client makes requests of its own too
            hub.requests.append((self.command, path))
        hub.awake.wait()
        data = self.content(path) if "/lab/tiny" in path else None
        self.send_response(hub.absent if data is None else 200)
        data = data or b""
        self.send_header("X-Repo-Commit", self.commit(path))
        if "/lab/tiny/resolve/" in path and not (hub.folder / path.rpartition("/")[2]).exists():
            self.send_header("X-Error-Code", "EntryNotFound")
        if hub.reason:
            self.send_header("X-Error-Message", hub.reason)
        self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_GET = do_HEAD

    def commit(self, path):
        return COMMIT if COMMIT in path else self.server.newest

    def content(self, path):
        files = {file.name: file.read_bytes() for file in self.server.folder.iterdir()}
        if "/resolve/" in path:
            return None if (name := path.rpartition("/")[2]) in self.server.withheld else files.get(name)
        model = {
            "id": "lab/tiny",
            "sha": self.commit(path),
            "siblings": [{"rfilename": name} for name in files],
        }
        return None if "/tree/" in path else json.dumps(model).encode()  # as on some mirrors

    def log_message(self, *args):
        pass


class Hub(ThreadingHTTPServer):
    def downloads(self):
        fetched = [path for method, path in self.requests if method == "GET" and "/resolve/" in path]
        return {path.rpartition("/")[2] for path in fetched}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folder `model` as lab/tiny, to a client with an empty cache."""
    (folder := tmp_path / "model").mkdir(exist_ok=True)
    server = Hub(("127.0.0.1", 0), HubHandler)
    server.folder, server.requests, server.absent, server.awake = folder, [], 404, threading.Event()
    server.withheld = set()  # listed, but not served
    server.newest, server.reason = COMMIT, ""
    server.awake.set()
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.awake.set()
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def toy_tokenizer(tmp_path_factory):
    return train_tokenizer(tmp_path_factory.mktemp("tokenizer"))
