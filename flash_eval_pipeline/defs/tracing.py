from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.parity.tables import Partition


def trace_parity(contract: Contract, partition: Partition) -> None:
    pass


def trace_experiment(contract: Contract, experiment: str) -> None:
    pass
