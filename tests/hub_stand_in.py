"""Enough of the Hugging Face Hub, on loopback, to take uploads and to serve them again."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub

ROLES = {"Bearer may-write": "write", "Bearer reads": "read"}
NO_REPOSITORY = 404, {"error": "Repository not found."}, "RepoNotFound"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if wanted := re.fullmatch(r"/((?!gated/)[^/]+/[^/]+)/resolve/[^/]+/(.+)", self.path):
            self.download(*wanted.groups())
        else:
            self.answer(*self.route(b""))

    do_HEAD = do_GET

    def do_POST(self):
        self.answer(*self.route(self.rfile.read(int(self.headers["Content-Length"]))))

    def download(self, name, file):
        self.server.downloads.append((name, file))
        if name not in self.server.files:
            return self.answer(*NO_REPOSITORY)
        files = self.server.files[name]
        headers = {"X-Repo-Commit": hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()}
        if file not in files:
            return self.send(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        return self.send(200, files[file], headers | {"ETag": hashlib.sha1(files[file]).hexdigest()})

    def route(self, body):
        hub, path = self.server, self.path.split("?")[0]
        role = ROLES.get(self.headers["Authorization"])
        if path.startswith("/gated/"):
            return 401, {"error": "Access to this model is restricted."}, "GatedRepo"
        if path == "/api/validate-yaml":
            return 200, {"errors": [], "warnings": []}
        if path == "/api/whoami-v2" and role:
            return 200, {"name": "me", "orgs": [{"name": "us"}], "auth": {"accessToken": {"role": role}}}
        model = re.fullmatch(r"/api/models/([^/]+/[^/]+)/?([^/]*).*", path)
        if model and model[1] not in hub.files:
            return NO_REPOSITORY
        if role != "write":
            return 403, {"error": "This token may only read."}
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        return self.in_repository(*model.groups(), body)

    def create(self, request):
        hub, name = self.server, f"{request['organization']}/{request['name']}"
        if name not in hub.files:
            hub.created[name], hub.files[name] = request, {}
            if not (request.get("private") or request.get("visibility") == "private"):
                hub.public.add(name)
        return 200, {"url": f"{hub.url}/{name}"}

    def in_repository(self, name, action, body):
        hub = self.server
        files = hub.files[name]
        if action == "tree":
            return 200, [{"type": "file", "path": file, "size": 1, "oid": "0"} for file in files]
        if action == "preupload":
            asked = json.loads(body)["files"]
            return 200, {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in asked]}
        if action == "commit":
            if hub.refuse_commits:
                return 400, {"error": "Out of storage."}
            header, *lines = (json.loads(line)["value"] for line in body.splitlines())
            files |= {line["path"]: base64.b64decode(line["content"]) for line in lines}
            hub.commits.append(header["summary"])
            return 200, {"commitUrl": f"{hub.url}/{name}/commit/{'0' * 40}", "commitOid": "0" * 40}
        return 200, {"id": name, "private": name not in hub.public}

    def answer(self, status, content, code=None):
        self.send(status, json.dumps(content).encode(), {"X-Error-Code": code} if code else {})

    def send(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def serve(home):
    """`env` points a command at the server, and away from the user's own token and cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        hub.created, hub.files, hub.commits, hub.refuse_commits = {}, {}, [], False
        hub.public, hub.downloads = set(), []
        hub.env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_HUB_OFFLINE": "0", "HF_TOKEN": "may-write",
                   "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}  # fmt: skip
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()


@contextmanager
def in_this_process(home, monkeypatch):
    """As `serve`, with this process's client pointed at it. The client read its variables when it was imported."""
    with serve(home) as hub:
        for name, value in hub.env.items():
            monkeypatch.setenv(name, value)
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        constants = {"ENDPOINT": hub.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(home / "hub")}
        for name, value in (constants | {"HF_HUB_OFFLINE": False}).items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        huggingface_hub.close_session()  # which may have been opened with a proxy
        yield hub
        huggingface_hub.close_session()


def publish(hub, name, folder):
    hub.files[name] = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
