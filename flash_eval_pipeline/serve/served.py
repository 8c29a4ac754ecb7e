"""A call that has been answered, as it is shown to whatever watches live traffic."""

from dataclasses import dataclass
from typing import Protocol

from flash_eval_pipeline.core.calls import Response
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.interactions import Interaction
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.serve.clients import Clients


@dataclass(frozen=True, slots=True, kw_only=True)
class Served:
    interaction: Interaction  # as it was logged, but with its text
    baseline_request: Request  # what the operation's baseline would be sent
    response: Response
    answered_by: str
    escalated: bool  # a cascade asked the baseline


class Watcher(Protocol):
    async def start(self) -> None:
        """Called before the first call, to load whatever would delay one."""

    def see(self, served: Served) -> None:
        """Called in the call's event loop once the answer is on its way. It must not wait for anything."""

    async def close(self) -> None:
        """Called when the gateway closes, while its clients still work."""


def watchers_of(contract: Contract, clients: Clients) -> list[Watcher]:
    if not any(surface.shadow for surface in contract.surfaces.values()):
        return []
    from flash_eval_pipeline.serve.shadow import Shadow

    return [Shadow(contract)]
