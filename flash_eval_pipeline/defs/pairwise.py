import dagster as dg

from flash_eval_pipeline.core.contract import Contract


def pairwise_definitions(contract: Contract) -> dg.Definitions:
    return dg.Definitions()
