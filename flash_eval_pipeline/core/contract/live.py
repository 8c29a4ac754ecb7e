"""The contract's keys for live traffic: what is logged, and where traces go."""

from typing import Self

from pydantic import Field, model_validator

from flash_eval_pipeline.core.contract.base import EnvName
from flash_eval_pipeline.core.contract.models import address_problem
from flash_eval_pipeline.core.record import Record


class Langfuse(Record):
    """A Langfuse project. There is no default address, so that nothing is sent anywhere unasked."""

    base_url: str = Field(description="Such as https://cloud.langfuse.com.")
    public_key_env: EnvName = "LANGFUSE_PUBLIC_KEY"
    secret_key_env: EnvName = "LANGFUSE_SECRET_KEY"

    @model_validator(mode="after")
    def _address_is_whole(self) -> Self:
        if address_problem(self.base_url):
            raise ValueError("`base_url`: write the address in full, with no password or query")
        return self


class LiveKeys(Record):
    log_text: bool = Field(True, description="false keeps prompts and answers out of the traffic log and Langfuse.")
    langfuse: Langfuse | None = Field(None, description="Send traces and scores there.")
