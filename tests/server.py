"""A scripted OpenAI-compatible server on loopback, for tests and benchmarks. Nothing that it says is a model's."""

import json
import os
import random
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import llmgames as lg

DROP = object()  # close the connection without a response


@dataclass
class Request:
    body: dict
    headers: dict
    number: int
    time: float

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


@dataclass
class Raw:
    """A response exactly as given. `body` is JSON data, or text. It `trickles` from its "head" or "body", for ever."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)
    trickles: str | None = None


def failure(status, message="failed", headers=None, **details):
    return Raw(status, {"error": {"message": message, **details}}, headers or {})


def tokens(text):
    """Words and runs of signs. On the paper's history, this is close to a real tokenizer's count."""
    return len(re.findall(r"[^\W_]+|[^\w\s]+|_|\n| (?=\d)", text))


def answer(request, content, finish_reason="stop", model=None, usage=None, logprobs=None, **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return Raw(
        200,
        {
            "id": f"reply-{request.number}",
            "model": model or request.body["model"],
            "choices": [{"index": 0, "logprobs": logprobs, **choice}],
            "usage": {"prompt_tokens": tokens(request.prompt) + 7, "completion_tokens": 1, **(usage or {})},
        },
    )


def seeded_move(request):
    """A uniform move that depends on the request alone."""
    return random.Random(request.body.get("seed")).choice("CD" if "Dilemma" in request.prompt else "RPS")


def in_turn(*replies):
    """Give these replies in order, and then the last one for good."""
    return lambda request: replies[min(request.number, len(replies) - 1)]


def refusing(*fields, together=False, say=None):
    """Refuse a request that has any of these fields, or with `together` all of them. `say` makes the response."""

    def script(request):
        found = [name for name in fields if name in request.body]
        if not found or (together and len(found) < len(fields)):
            return seeded_move(request)
        return say(request) if say else failure(400, f"Unsupported parameter: '{found[0]}'", param=found[0])

    return script


_PORTS = range(20_000, 32_000)  # below those that the system hands out


class Server(ThreadingHTTPServer):
    """`script` takes a Request and returns a reply's text, a Raw or DROP."""

    request_queue_size = 512
    daemon_threads = True

    def __init__(self, script=seeded_move, latency=0.0, keep=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.latency, self.keep = script, latency, keep
        self.requests = []
        self.connections = self.count = self.in_flight = self.most_in_flight = 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def server_bind(self):
        """A test gets the same port on every run, since the address is part of the key that seeds every draw."""
        first = random.Random(os.environ.get("PYTEST_CURRENT_TEST")).choice(_PORTS)
        for port in range(first, first + 100):
            self.server_address = ("127.0.0.1", port)
            with suppress(OSError):  # in use, as by this test's other server
                return super().server_bind()
        raise OSError(f"The 100 ports from {first} are all in use.")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""

    def model(self, name="scripted", **settings):
        return lg.Model(name, base_url=self.url, **settings)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, started = self.server, time.monotonic()
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.lock:
            request = Request(body, {k.lower(): v for k, v in self.headers.items()}, server.count, started)
            server.count += 1
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
            if server.keep:
                server.requests.append(request)
        try:
            reply = server.script(request)
            reply = answer(request, reply) if isinstance(reply, str) else reply
            time.sleep(max(0, started + server.latency - time.monotonic()))
        finally:
            with server.lock:
                server.in_flight -= 1
        if reply is DROP:
            self.close_connection = True
            return
        if reply.trickles:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + (b"x-wait: " if reply.trickles == "head" else b"\r\n"))
            while server.socket.fileno() >= 0:
                self.wfile.write(b" ")
                time.sleep(0.05)
            return
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(content),
            **reply.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        self.send_error(404)

    def log_message(self, *_):
        pass
