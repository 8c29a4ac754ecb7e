"""From feedback to trained adapters, with the golden sets and erased users kept out."""

from collections.abc import Sequence
from pathlib import Path

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.contract.training import STAGES, Stage
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.llm.local_models import require_extra
from flash_eval_pipeline.training.export import Card, build_export, export_folder, write_export
from flash_eval_pipeline.training.tasks import AdapterManifest, TrainingTask, read_tasks
from flash_eval_pipeline.workflows.training_inputs import golden_samples, read_feedback


def export_feedback(contract: Contract) -> tuple[Card, dict[str, str]]:
    """Write the training files, and return their card and each file's text."""
    card, files = build_export(*read_feedback(contract), golden_samples(contract), contract.training)
    write_export(export_folder(contract), files)
    return card, files


def tasks_until(contract: Contract, last: Stage) -> list[TrainingTask]:
    return read_tasks(contract, golden_samples(contract), STAGES[: STAGES.index(last) + 1])


def check_trainable(tasks: Sequence[TrainingTask]) -> None:
    """Raise whatever would stop any of them, before the first begins. The quickest checks come first."""
    if not (waiting := [task for task in tasks if not task.finished()]):
        return
    for task in waiting:
        task.require(len(task.examples), task.left_out)
    require_extra("Training")

    from flash_eval_pipeline.training.trainers import prepare

    for task in waiting:
        prepare(task)


def train_stage(contract: Contract, stage: Stage) -> dict[Path, AdapterManifest]:
    """Train the stage's adapters that are not finished yet, and return all of them by folder."""
    tasks = [task for task in tasks_until(contract, stage) if task.stage == stage]
    for start in (task.starts_from for task in tasks):
        if start and not start.finished():
            raise FlashEvalError(f"{start.arm} is not trained on this data yet. Run `flash-eval train sft`.")
    check_trainable(tasks)
    return {task.folder: task.finished() or _train(task) for task in tasks}


def _train(task: TrainingTask) -> AdapterManifest:
    from flash_eval_pipeline.training.trainers import prepare, train

    return train(prepare(task))
