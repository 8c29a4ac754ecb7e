"""A loopback server that speaks the Anthropic, Gemini and OpenAI wire formats, and says what a test scripts.

with ModelServer(lambda request: "positive") as server:
    models = {"flash": server.entry("google")}
"""

import json
import os
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY_ENV = "MODEL_SERVER_KEY"
KEY = "dummy-key-for-the-loopback-server"

_STOPS = {
    "anthropic": {
        "complete": "end_turn",
        "cut_off": "max_tokens",
        "refused": "refusal",
        "blocked": "refusal",
    },
    "google": {"complete": "STOP", "cut_off": "MAX_TOKENS", "refused": "SAFETY", "blocked": "SAFETY"},
    "openai": {"complete": "stop", "cut_off": "length", "refused": "stop", "blocked": "content_filter"},
}


@dataclass
class Scripted:
    """One reply. `stop` is one of our words (complete, cut_off, refused, blocked) or the provider's own."""

    text: str = "ok"
    stop: str = "complete"
    input_tokens: int = 100
    output_tokens: int = 10
    served_model: str | None = None  # default: the model asked for
    delay_s: float = 0.0
    status: int = 200  # from 400 up, an error body in the provider's format with `text` as its message
    headers: dict = field(default_factory=dict)
    body: object = None  # sent in place of the usual body: text or bytes as they are, anything else as JSON
    drop: bool = False  # close the connection without a reply


@dataclass
class Request:
    provider: str
    model: str
    prompt: str  # the last user text
    system: str | None
    body: dict
    headers: dict  # names in lower case
    arrived: float  # time.monotonic()


class ModelServer:
    """`reply(request)` gives a text or a `Scripted`. It runs in a thread per connection, and may block."""

    def __init__(self, reply=lambda request: "ok"):
        self.reply = reply
        self.requests = []
        self._closing = threading.Event()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def serve(self):
        self._http.serve_forever(poll_interval=0.01)

    def entry(self, provider, model="m", **extra):
        """An entry for the contract's `models` that calls this server."""
        os.environ[KEY_ENV] = KEY
        base_url = f"{self.url}/v1" if provider == "openai" else self.url
        return {"provider": provider, "model": model, "base_url": base_url, "api_key_env": KEY_ENV, **extra}


class _Listener(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients hang up on purpose
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        owner, arrived = self.server.owner, time.monotonic()
        size = int(self.headers["content-length"])
        sent = self.rfile.read(size)
        if len(sent) < size or owner._closing.is_set():
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = _read_request(self.path, json.loads(sent), headers, arrived)
        owner.requests.append(request)
        reply = owner.reply(request)
        reply = Scripted(reply) if isinstance(reply, str) else reply
        if owner._closing.wait(max(0, arrived + reply.delay_s - time.monotonic())) or reply.drop:
            self.close_connection = True
        else:
            self._send(reply, _body(request, reply) if reply.body is None else reply.body)

    def _send(self, reply, body):
        kind = "text/html" if isinstance(body, str | bytes) else "application/json"
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        headers = {"content-type": kind, "content-length": len(body), **reply.headers}
        lines = [
            f"HTTP/1.1 {reply.status} Scripted",
            *(f"{name}: {value}" for name, value in headers.items()),
        ]
        self.wfile.write("\r\n".join([*lines, "", ""]).encode() + body)


def _read_request(path, body, headers, arrived):
    if gemini := re.search(r"/models/(.+):generateContent", path):
        provider, model = "google", gemini[1]
        turns = [(turn.get("role", "user"), _text(turn["parts"])) for turn in body["contents"]]
        system = _text(body.get("systemInstruction", {}).get("parts"))
    else:
        provider, model = "anthropic" if path.endswith("/messages") else "openai", body["model"]
        turns = [(turn["role"], _text(turn["content"])) for turn in body["messages"]]
        system = _text(body.get("system")) or dict(turns).get("system")
    return Request(provider, model, dict(turns).get("user", ""), system, body, headers, arrived)


def _text(content):
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content


def _body(request, reply):
    if reply.status >= 400:
        return {"type": "error", "error": {"type": "api_error", "code": reply.status, "message": reply.text}}
    stop = _STOPS[request.provider].get(reply.stop, reply.stop)
    model = reply.served_model or request.model
    if request.provider == "anthropic":
        return {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [{"type": "text", "text": reply.text}],
            "stop_reason": stop,
            "usage": {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens},
        }
    if request.provider == "google":
        content = {"role": "model", "parts": [{"text": reply.text}]}
        return {
            "candidates": [{"content": content, "finishReason": stop}],
            "usageMetadata": {
                "promptTokenCount": reply.input_tokens,
                "candidatesTokenCount": reply.output_tokens,
                "totalTokenCount": reply.input_tokens + reply.output_tokens,
            },
            "modelVersion": model,
        }
    message = {"role": "assistant", "refusal" if reply.stop == "refused" else "content": reply.text}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "finish_reason": stop, "message": message}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }
