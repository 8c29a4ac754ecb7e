"""All of a project's Dagster definitions, from its contract."""

import dagster as dg

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.defs.assembly import assemble
from flash_eval_pipeline.defs.feedback import feedback_definitions
from flash_eval_pipeline.defs.pairwise import pairwise_definitions
from flash_eval_pipeline.defs.parity import parity_definitions
from flash_eval_pipeline.defs.training import training_definitions


def build_definitions(contract: Contract) -> dg.Definitions:
    parts = [pairwise_definitions(contract), feedback_definitions(contract), training_definitions(contract)]
    if contract.operations:
        parts.append(parity_definitions(contract))
    return assemble(contract, *parts)
