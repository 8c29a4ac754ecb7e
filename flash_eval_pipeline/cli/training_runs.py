"""The work of `train export`, `sft` and `dpo`. It is heavy to import, so they do that on use."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from flash_eval_pipeline.cli.shell import print_json, tell
from flash_eval_pipeline.cli.terminal import nearby, print_table
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.contract.training import Stage
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.hashing import short
from flash_eval_pipeline.defs import training
from flash_eval_pipeline.defs.assembly import assemble
from flash_eval_pipeline.defs.instance import open_instance
from flash_eval_pipeline.defs.launch import launch
from flash_eval_pipeline.pairwise.views import Grid
from flash_eval_pipeline.reporting.formats import count, number
from flash_eval_pipeline.training.export import CARD, READABLE_CARD, Card, copy_export, export_folder
from flash_eval_pipeline.training.tasks import AdapterManifest


def run_export(contract: Contract, out: Path | None, as_json: bool) -> None:
    if out and out.exists() and not out.is_dir():
        raise FlashEvalError(f"--out: {out} is a file. Name a folder.")
    _materialize(contract, [training.DATA_ASSET])
    if out:
        copy_export(export_folder(contract), out)
    folder = (out or export_folder(contract)).absolute()
    card = Card.read(folder / CARD)
    assert card
    for warning in card.warnings:
        tell(f"Warning: {warning}")
    if as_json:
        return print_json(card.model_dump() | {"folder": folder, "data_card": folder / READABLE_CARD})
    rows = [[signal, *counts.values()] for signal, counts in card.signals.items()]
    print_table(["Signal", *(f"{name}.jsonl" for name in card.rows)], [*rows, ["All rows", *card.rows.values()]])
    if card.dropped:
        print_table(["Dropped", "Rated answers"], card.dropped.items())
    users = count(card.training_users + card.heldout_users, "user")
    print(f"{card.heldout_users:,} of {users} held out. Data card: {nearby(folder / READABLE_CARD)}")
    return None


def run_training(contract: Contract, last: Stage, as_json: bool) -> None:
    """On the stored export, so that feedback which arrives meanwhile cannot keep a run from resuming."""
    if card := Card.read(export_folder(contract) / CARD):
        tell(f"Using the export {short(card.data_hash)}. `flash-eval train export` takes in newer feedback.")
    else:
        _materialize(contract, [training.DATA_ASSET])
    tasks = training.tasks_until(contract, last)
    training.check_trainable(tasks)
    _materialize(contract, list({training.MODEL_ASSETS[task.stage] for task in tasks}))
    trained = [(manifest, task.folder) for task in tasks if (manifest := task.finished())]
    for manifest, _ in trained:
        for reason, examples in manifest.left_out.items():
            tell(f"{manifest.arm}: {count(examples, 'example')} left out ({reason}).")
    if as_json:
        return print_json({"models": [manifest.model_dump() | {"path": folder} for manifest, folder in trained]})
    grid = training_grid(manifest for manifest, _ in trained)
    print_table(grid.columns, grid.rows)
    print(f"Adapters: {nearby(tasks[0].folder.parent)}")
    return None


def training_grid(manifests: Iterable[AdapterManifest]) -> Grid:
    def change(before: float | None, after: float | None) -> str:
        return "unknown" if before is None else f"{number(before, 3)} to {number(after, 3)}"

    rows = [
        [
            each.arm,
            f"{each.examples:,}",
            f"{each.steps:,}",
            change(each.before.loss, each.after.loss),
            change(each.before.margin, each.after.margin),
            short(each.data_hash),
        ]
        for each in manifests
    ]
    return Grid("Training", ["Model", "Examples", "Steps", "Held-out loss", "Held-out margin", "Data hash"], rows)


def _materialize(contract: Contract, assets: Sequence[str]) -> None:
    definitions = assemble(contract, training.training_definitions(contract))
    with open_instance(contract) as instance:
        launch(definitions, instance, training.TRAINING_JOB, only=assets)
