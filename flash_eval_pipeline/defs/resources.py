"""The resource through which assets reach the project: its contract, sources and output folder."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Self

import dagster as dg

from flash_eval_pipeline.core.contract import Contract, load_contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.defs.liveness import working_on

# For every asset that calls a model. Limits hold within one run, so the pool lets one such run go at a time.
CALLS_POOL = "model_calls"


class Project(dg.ConfigurableResource["Project"]):
    """A contract and its output folder. MongoDB is reached through it too, read-only, over pymongo."""

    contract_file: str
    output_dir: str

    @classmethod
    def of(cls, contract: Contract) -> Self:
        return cls(contract_file=str(contract.file), output_dir=str(contract.output_dir))

    @property
    def output(self) -> Path:
        return Path(self.output_dir)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        with working_on(self.output, context.run.run_id) if context.run else nullcontext():
            self.setup_for_execution(context)
            yield self

    @contextmanager
    def opened(self) -> Iterator[Contract]:
        """The contract as it is now. An error that the user can mend fails the step with its message."""
        try:
            yield load_contract(self.contract_file, self.output_dir)
        except FlashEvalError as error:
            raise dg.Failure(str(error), allow_retries=False) from error
