"""One attempt at a model behind a server: signed, sent, and read as a response or a fault."""

from contextlib import suppress
from dataclasses import replace

from flash_eval_pipeline.core.calls import CallState, Response
from flash_eval_pipeline.llm import faults
from flash_eval_pipeline.llm.providers import provider_of
from flash_eval_pipeline.llm.providers.base import Body, Endpoint
from flash_eval_pipeline.llm.signing import Signer
from flash_eval_pipeline.llm.streaming import StreamReading
from flash_eval_pipeline.llm.timing import take_turn
from flash_eval_pipeline.llm.wire import HttpReply, Wire


class RemoteModel:
    def __init__(self, endpoint: Endpoint) -> None:
        self._model, self._reader = endpoint.model, provider_of(endpoint.model).reader
        self.secrets = endpoint.secrets
        self._signer = Signer(endpoint)
        self.wire = Wire(endpoint.address, endpoint.model.timeout_s)

    async def warm_up(self) -> None:
        """Have the SDK sign once, so that its lazy imports delay no real call."""
        with suppress(faults.Fault):  # the first call will say what is wrong
            await self._signer.sign({"model": self._model.model}, stream=False)

    async def close(self) -> None:
        await self.wire.close()

    async def send(self, body: Body, state: CallState) -> Response:
        # Bedrock streams in a binary format of its own, so its answer is taken whole.
        stream = (
            StreamReading(self._reader, state.pass_on) if state.on_event and self._model.cloud != "bedrock" else None
        )
        signed = await self._signer.sign(body, stream=bool(stream), passed_on=state.headers)
        reply = await self.wire.post(signed, stream.add if stream else None)
        await take_turn()
        state.status, state.body = (
            reply.status,
            reply.body if reply.status == 200 else self._without_secrets(reply.body),
        )
        response = stream.response() if stream and reply.body is None else self._read(reply)
        faults.check_stop(response)
        return replace(response, latency_ms=round(reply.latency_ms, 3), lag_ms=round(reply.lag_ms, 3))

    def _read(self, reply: HttpReply) -> Response:
        body = reply.body or b""
        if verdict := faults.answer_in_error(body):
            return verdict
        if reply.status != 200:
            raise faults.from_response(reply.status, reply.headers, body.decode(errors="replace"))
        with faults.reading_a_reply():
            return self._reader.read(faults.document_in(body))

    def _without_secrets(self, body: bytes | None) -> bytes | None:
        for secret in self.secrets:
            body = body and body.replace(secret.encode(), b"[secret]")
        return body
