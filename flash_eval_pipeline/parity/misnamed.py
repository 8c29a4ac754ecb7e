"""A mistyped model name gives no answers, so there is no result that correcting it could bend."""

from collections.abc import Sequence

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.llm.pricing import prices_on
from flash_eval_pipeline.parity.lock_file import Lock, read_lock
from flash_eval_pipeline.parity.rules import ModelRules, Rules
from flash_eval_pipeline.parity.tries import paid_journals
from flash_eval_pipeline.storage.journal import Journal


def read_corrected_lock(contract: Contract, operations: Sequence[str]) -> Lock:
    """The lock, with the contract's present name for each model that these operations have never had an answer from."""
    lock = read_lock(contract)
    corrected = {
        name: each.model_copy(update={"rules": _corrected(contract, name, each.rules)})
        for name, each in lock.operations.items()
        if name in operations
    }
    return lock.model_copy(update={"operations": lock.operations | corrected})


def _corrected(contract: Contract, operation: str, rules: Rules) -> Rules:
    def named(key: str, locked: ModelRules) -> ModelRules:
        model = contract.models.get(key)
        if model is None or model.model == locked.model or not locked.is_called:
            return locked
        if key == rules.baseline:  # Its name sets the price that savings are counted from, even without an answer.
            before = prices_on(model.model_copy(update={"model": locked.model}), clock.today())
            if before and before != prices_on(model, clock.today()):
                return locked
        return (
            locked if _may_have_answered(contract, operation, key) else locked.model_copy(update={"model": model.model})
        )

    referee = rules.referee
    if referee and (judge := referee.judge):
        judge = judge.model_copy(update={"model": named(judge.key, judge.model)})
        referee = referee.model_copy(update={"judge": judge})
    return rules.model_copy(
        update={"models": {key: named(key, each) for key, each in rules.models.items()}, "referee": referee}
    )


def _may_have_answered(contract: Contract, operation: str, key: str) -> bool:
    """The journals tell. Where one that held answers is gone, nobody can."""
    used = paid_journals(contract, operation)
    run_dates = (folder.name.removeprefix("run=") for folder in contract.output_dir.glob("journal/run=*"))
    here = [Journal.of(contract.output_dir, "run", day, operation) for day in run_dates]
    if not all(journal.path.exists() for journal in used):
        return True
    return any(entry.model == key for journal in (*here, *used) for entry in journal.entries())
