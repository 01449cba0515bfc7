"""The real hub client, against a mirror on loopback that serves files and lists nothing."""

import hashlib
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from models import hub

COMMIT = "a" * 40


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        file = self.server.folder / self.path.removeprefix(f"/someone/model/resolve/{COMMIT}/").lstrip("/")
        body = file.read_bytes() if file.is_file() else b""
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        if body or self.server.explains:
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header(*(("ETag", hashlib.sha1(body).hexdigest()) if body else ("X-Error-Code", "EntryNotFound")))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.mark.parametrize("explains", [True, False], ids=["as the hub", "with bare 404s"])
def test_a_part_of_a_model_in_the_cache_is_completed_from_its_own_commit(model_folder, tmp_path, monkeypatch, explains):
    """As another library leaves it, which wanted the config alone."""
    cached = tmp_path / "hub" / "models--someone--model"
    (folder := cached / "snapshots" / COMMIT).mkdir(parents=True)
    (folder / "config.json").write_bytes((model_folder / "config.json").read_bytes())
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(COMMIT)
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        mirror.folder, mirror.explains = model_folder, explains
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        download = partial(huggingface_hub.hf_hub_download, endpoint=f"http://127.0.0.1:{mirror.server_port}")
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", partial(download, token=False))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cached.parent))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        for weights in (False, True):
            assert hub.locate("someone/model", weights) == folder
            assert (folder / "tokenizer.json").exists() and (folder / "model.safetensors").exists() == weights
        mirror.shutdown()
    assert {path.name for path in folder.iterdir()} == {path.name for path in model_folder.iterdir()}
