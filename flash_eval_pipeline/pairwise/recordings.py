"""An experiment's replies as files that the `recorded` provider reads back."""

from collections import defaultdict
from pathlib import Path

from flash_eval_pipeline.core.calls import Call, Response
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.replies import ModelReply
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.llm.providers.recorded import write_recorded
from flash_eval_pipeline.pairwise.calls import judge_call_id, judge_step
from flash_eval_pipeline.pairwise.controls import control_pairs
from flash_eval_pipeline.pairwise.stages import ExperimentStages


def export_recordings(stages: ExperimentStages, folder: Path) -> list[Path]:
    """One file for each model. A judge that is also a contestant has both kinds of row in its file."""
    design, (answers, calls) = stages.frozen.design, stages.replies()
    contested = stages.frozen.pairs(answers)
    pairs = {pair.id: pair for pair in [*contested, *control_pairs(design, contested)]}
    files: dict[Path, list[tuple[str, Call, Response]]] = defaultdict(list)

    def add(step: str, call_id: str, repeat: int, reply: ModelReply) -> None:
        if reply.output is not None and reply.stop:
            answer = Response(reply.output, reply.stop, None, reply.served_model, reply.usage, None, reply.latency_ms)
            call = Call(reply.model, call_id, Request(()), repeat)
            files[folder / f"{reply.model}.jsonl"].append((step, call, answer))

    for answer in answers:
        add(design.surface, answer.input_id, 0, answer)
    for call in calls:
        add(judge_step(design), judge_call_id(pairs[call.comparison_id], call.shown_order), call.attempt, call)
    for path in files:
        if path.exists():
            raise FlashEvalError(f"{path} exists, and may hold other answers. Choose another folder, or delete it.")
    for path, rows in files.items():
        write_recorded(path, rows)
    return list(files)
