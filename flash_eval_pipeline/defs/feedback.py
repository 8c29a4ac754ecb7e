import dagster as dg

from flash_eval_pipeline.core.contract import Contract


def feedback_definitions(contract: Contract) -> dg.Definitions:
    return dg.Definitions()
