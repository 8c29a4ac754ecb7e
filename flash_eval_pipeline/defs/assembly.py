"""Definitions made ready to run. A command assembles only the part it needs, which keeps it quick."""

import dagster as dg

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.defs.resources import Project


def assemble(
    contract: Contract, *parts: dg.Definitions, executor: dg.ExecutorDefinition = dg.in_process_executor
) -> dg.Definitions:
    shared = dg.Definitions(resources={"project": Project.of(contract)}, executor=executor)
    return dg.Definitions.merge(shared, *parts)
