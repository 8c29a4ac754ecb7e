"""The resource through which assets reach the project: its contract, sources and output folder."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from flash_eval_pipeline.core.contract import Contract, load_contract
from flash_eval_pipeline.core.errors import FlashEvalError


class Project(dg.ConfigurableResource["Project"]):
    """A contract and its output folder. MongoDB is reached through it too, read-only, over pymongo."""

    contract_file: str
    output_dir: str

    @classmethod
    def of(cls, contract: Contract) -> "Project":
        return cls(contract_file=str(contract.file), output_dir=str(contract.output_dir))

    @contextmanager
    def opened(self) -> Iterator[Contract]:
        """The contract as it is now. An error that the user can mend fails the step with its message."""
        try:
            yield load_contract(self.contract_file, self.output_dir)
        except FlashEvalError as error:
            raise dg.Failure(str(error), allow_retries=False) from error
