"""A stand-in for an OpenAI-compatible server, on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

HANG_UP = object()
HANG = object()  # says nothing until the server is shut down
TRICKLE = object()  # begins an answer, and adds a space now and then


def completion(content, finish_reason="stop", **fields):
    message = {
        "role": "assistant",
        "content": content if content is None or isinstance(content, str) else json.dumps(content),
    }
    return 200, {"choices": [{"index": 0, "message": message | fields, "finish_reason": finish_reason}]}


@contextmanager
def serving(answer):
    """`answer(request, number)` gives a status, a body and perhaps headers, or one of the three above.

    Yields the policy's name and a log.
    """
    log, lock = SimpleNamespace(requests=[], headers=[], keys=set(), now=0, most_at_once=0), threading.Lock()
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                number, log.now = len(log.requests), log.now + 1
                log.requests.append(request)
                log.headers.append(dict(self.headers))
                log.keys.add(self.headers["Authorization"])
                log.most_at_once = max(log.most_at_once, log.now)
            given = answer(request, number) if self.path == "/v1/chat/completions" else (404, {})
            with lock:
                log.now -= 1
            with suppress(OSError):  # the client has timed out
                if given is HANG:
                    over.wait()
                elif given is TRICKLE:
                    self.trickle()
                elif given is not HANG_UP:
                    self.reply(*given)

        def trickle(self):
            self.send_response(200)
            self.end_headers()
            while not over.wait(0.02):
                self.wfile.write(b" ")

        def reply(self, status, body, headers=None):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(data),
                "Retry-After-Ms": 5,
                **(headers or {}),
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64  # beyond it, a connection waits a second

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"openai:org/model@main@http://127.0.0.1:{server.server_port}/v1", log
        finally:
            over.set()
            server.shutdown()
