"""A loopback stand-in for Langfuse. It decodes spans with OpenTelemetry's own schema, and serves generations."""

import base64
import json
import os
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PUBLIC_KEY, SECRET_KEY = "pk-loopback", "sk-loopback-secret"


@dataclass
class Span:
    trace_id: str
    span_id: str
    name: str
    duration_ms: float
    attributes: dict

    def __getitem__(self, name):
        return self.attributes[f"langfuse.{name}"]

    def json(self, name):
        return json.loads(self[name])


class LangfuseServer:
    def __init__(self):
        self.spans, self.scores, self.searches, self.bodies = [], [], [], []
        self.pages = []  # lists of observations, served one to a request
        self.status = None  # answer everything with this
        self.spans_accepted = float("inf")  # refuse from then on
        self.status_after_taking = 200
        self.delay_s = 0
        self.rejects_a_score = False
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def section(self):
        """The contract's `langfuse` section."""
        os.environ |= {"LOOPBACK_PUBLIC_KEY": PUBLIC_KEY, "LOOPBACK_SECRET_KEY": SECRET_KEY}
        return {
            "base_url": f"http://127.0.0.1:{self._http.server_port}",
            "public_key_env": "LOOPBACK_PUBLIC_KEY",
            "secret_key_env": "LOOPBACK_SECRET_KEY",
        }

    def scores_named(self, name):
        return {score["traceId"]: score["value"] for score in self.scores if score["name"] == name}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        owner, body = self.server.owner, self.rfile.read(int(self.headers["content-length"]))
        time.sleep(owner.delay_s)
        if self._refused():
            return
        owner.bodies.append(body.decode())
        if self.path == "/api/public/scores" and owner.rejects_a_score:
            self._send(207, {"accepted": len(json.loads(body)) - 1, "rejected": 1, "errors": [{"message": "no"}]})
        elif self.path == "/api/public/scores":
            owner.scores += json.loads(body)
            self._send(202, {"message": "Accepted"})
        elif self.path != "/api/public/otel/v1/traces" or self.headers["x-langfuse-ingestion-version"] != "4":
            self._send(404, {})
        elif len(owner.spans) >= owner.spans_accepted:
            self._send(400, {})
        else:
            owner.spans += _decoded(json.loads(body))
            self._send(owner.status_after_taking, {})

    def do_GET(self):
        owner, url = self.server.owner, urlsplit(self.path)
        if not self._refused():
            assert url.path == "/api/public/v2/observations"
            owner.searches.append(search := dict(parse_qsl(url.query)))
            page = int(search.get("cursor", 0))
            meta = {"cursor": str(page + 1)} if page + 1 < len(owner.pages) else {}
            self._send(200, {"data": owner.pages[page], "meta": meta})

    def _refused(self):
        expected = "Basic " + base64.b64encode(f"{PUBLIC_KEY}:{SECRET_KEY}".encode()).decode()
        status = self.server.owner.status or (None if self.headers["authorization"] == expected else 401)
        if status:
            self._send(status, {"message": "no"})
        return status

    def _send(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _decoded(document):
    (scope,) = (scope for resource in document["resourceSpans"] for scope in resource["scopeSpans"])
    for span in scope["spans"]:  # OTLP's JSON has ids in hex, where protobuf's has base64
        span |= {key: base64.b64encode(bytes.fromhex(span[key])).decode() for key in ("traceId", "spanId")}
    request = ParseDict(document, ExportTraceServiceRequest())
    return [
        Span(
            span.trace_id.hex(),
            span.span_id.hex(),
            span.name,
            (span.end_time_unix_nano - span.start_time_unix_nano) / 1e6,
            {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes},
        )
        for span in request.resource_spans[0].scope_spans[0].spans
    ]
