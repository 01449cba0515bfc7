"""Enough of the Hugging Face Hub, on loopback, to take uploads."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(*self.route(b""))

    do_HEAD = do_GET

    def do_POST(self):
        self.answer(*self.route(self.rfile.read(int(self.headers["Content-Length"]))))

    def route(self, body):
        hub, path = self.server, self.path.split("?")[0]
        if path.startswith("/gated/"):
            return 401, {"error": "Access to this model is restricted."}, "GatedRepo"
        if path == "/api/validate-yaml":
            return 200, {"errors": [], "warnings": []}
        if self.headers["Authorization"] != "Bearer may-write":
            return 403, {"error": "This token may only read."}
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            hub.created.setdefault(name, request)
            return 200, {"url": f"{hub.url}/{name}"}
        name, action = re.fullmatch(r"/api/models/([^/]+/[^/]+)/?([^/]*).*", path).groups()
        files = hub.files.setdefault(name, {})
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
        return 200, {"id": name}

    def answer(self, status, content, code=None):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if code:
            self.send_header("X-Error-Code", code)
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
        hub.env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_HUB_OFFLINE": "0", "HF_TOKEN": "may-write",
                   "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}  # fmt: skip
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()
