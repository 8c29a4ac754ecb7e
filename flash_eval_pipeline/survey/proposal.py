"""The contract that a survey suggests. What the log does not tell is left as a marked gap."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flash_eval_pipeline.core.contract.operations import Gates
from flash_eval_pipeline.core.contract.scoring import scorer_entry
from flash_eval_pipeline.core.contract.sources import FieldMap
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.reporting.formats import count
from flash_eval_pipeline.storage.files.listing import is_url
from flash_eval_pipeline.survey.challengers import carried, challengers_for, maker_of
from flash_eval_pipeline.survey.names import free_name
from flash_eval_pipeline.survey.operations import Survey, SurveyedOperation
from flash_eval_pipeline.survey.sizes import sample_size, suits_a_cascade

GAP = "TODO"
PROMPT_GAP = f"{{# {GAP}: put production's prompt here, word for word. #}}\n{{{{ input_text }}}}\n"

_MOST_OPERATIONS = 10
_STARTER_PROMPTS = {"entities": "prompts/entities.md", "label": "prompts/sentiment.md", "themes": "prompts/themes.md"}
_UNNAMED = "production"

KeyPath = tuple[str, ...]


@dataclass
class Proposal:
    source: dict[str, Any]
    is_eval_001: bool  # the log is that example's export, so its models, prompts and aliases apply
    baseline_reruns: int = 1
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    operations: dict[str, dict[str, Any]] = field(default_factory=dict)
    gaps: dict[KeyPath, str] = field(default_factory=dict)  # the contract's key, and what the user must settle there
    left_aside: list[str] = field(default_factory=list)
    has_shared_cascade: bool = False  # for the operations that take the starter's models, as their log names none


def propose(survey: Survey, folder: Path) -> Proposal:
    proposal = Proposal(_source(survey, folder), is_eval_001=FieldMap().baseline in survey.log.layout.answers)
    scorable = [each for each in survey.operations if each.fit.scorer and not each.routed_by]
    if not scorable:
        questions = " ".join(f"{each.name}: {_question(each)}" for each in survey.operations[:3])
        cause = "no baseline can be taken from it" if survey.operations[0].routed_by else "no scorer fits as it is"
        raise FlashEvalError(f"{survey.log.place}: {cause}. {questions}")
    enough = Gates().min_samples
    chosen = ([each for each in scorable if each.usable >= enough] or scorable)[:_MOST_OPERATIONS]
    proposal.source["sample_size"] = max(map(sample_size, chosen))
    for each in survey.operations:
        if each in chosen:
            _add_operation(proposal, each, is_replayed=bool(survey.log.source.fields.request))
            if each.usable < enough:
                found = count(each.usable, "usable call")
                proposal.gaps["operations", each.name] = f"The log has {found} of it, and a decision needs {enough}."
        else:
            why = _question(each) if each not in scorable else "too few calls" if each.usable < enough else "smaller"
            proposal.left_aside.append(f"{each.name} ({why.rstrip('.')})")
    sharing = [each for each in chosen if "challengers" not in proposal.operations[each.name]]
    proposal.has_shared_cascade = bool(sharing) and all(map(suits_a_cascade, sharing))
    return proposal


def _question(operation: SurveyedOperation) -> str:
    if operation.routed_by:
        return operation.already_served
    reasons = "".join(f" {rows:,} with {reason}." for reason, rows in list(operation.left_out.items())[:2])
    return f"{operation.fit.question}{'' if operation.usable else reasons}"


def _source(survey: Survey, folder: Path) -> dict[str, Any]:
    source = survey.log.source
    keys = source.model_dump(exclude_unset=True, exclude={"fields"})
    if source.path and not is_url(source.path):
        keys["path"] = Path(os.path.relpath(Path(source.path).expanduser(), folder)).as_posix()
    if survey.log.layout.has_html:
        keys["strip_html"] = False
    fields = source.fields.model_dump(exclude_unset=True)
    return keys | ({"fields": fields} if fields else {})


def _add_operation(proposal: Proposal, surveyed: SurveyedOperation, *, is_replayed: bool) -> None:
    name, fit = surveyed.name, surveyed.fit
    keys: dict[str, Any] = {"scorer": fit.scorer, **fit.options}
    proposal.operations[name] = keys
    if fit.question:
        proposal.gaps["operations", name, "scorer"] = fit.question
    if "aliases" in scorer_entry(str(fit.scorer)).options:
        keys["aliases"] = "alias_table/aliases.csv"
    if not is_replayed:
        starter = _STARTER_PROMPTS.get(str(fit.scorer)) if proposal.is_eval_001 and not fit.options else None
        keys["prompt"] = starter or f"prompts/{free_name(name, ['entities', 'sentiment', 'themes'])}.md"
        proposal.gaps["operations", name, "prompt"] = f"Put production's own prompt in {keys['prompt']}."
    if is_replayed or maker_of(surveyed.model):
        keys["baseline"] = _add_baseline(proposal, surveyed)
        keys["challengers"] = [_add_model(proposal, entry) for entry in challengers_for(surveyed)]
        if suits_a_cascade(surveyed):
            keys["challengers"].append(_add_model(proposal, {"provider": "cascade", "first": [*keys["challengers"]]}))
        if not surveyed.cheaper:
            why = "No listed model is known to be cheaper for these calls, so this is a guess. Name the ones to try."
            proposal.gaps["operations", name, "challengers"] = why
    else:
        proposal.gaps["baseline",] = "The log does not say which model answered. Name it here, and under `models`."
    # A window gives the volume as it stands at each draw.
    if surveyed.daily_volume and "days" not in proposal.source:
        keys["daily_volume"] = float(f"{surveyed.daily_volume:.3g}")
    source: dict[str, Any] = {"match": surveyed.match.model_dump(exclude_defaults=True)} if surveyed.match else {}
    if sample_size(surveyed) < proposal.source["sample_size"]:
        source["sample_size"] = sample_size(surveyed)
    if source := source | ({"fields": {"baseline": surveyed.answer_field}} if surveyed.answer_field else {}):
        keys["source"] = source


def _add_baseline(proposal: Proposal, surveyed: SurveyedOperation) -> str:
    model, provider = surveyed.model, maker_of(surveyed.model)
    entry = {"provider": provider or "openai", "model": model or _UNNAMED}
    key = _add_model(proposal, entry)
    if not provider:  # Its address is not known, so it cannot be asked again.
        what = "" if model else "its name, "
        proposal.gaps["models", key] = f"Give {what}its `price`, and to rerun it a `base_url` and `baseline_reruns: 1`."
    if not provider or carried(entry, surveyed.example).refusal:
        proposal.baseline_reruns = 0
    return key


def _add_model(proposal: Proposal, entry: dict[str, Any]) -> str:
    known = next((key for key, each in proposal.models.items() if each == entry), None)
    name = entry.get("model", "cascade").rpartition("/")[2] + "-no-thinking" * ("thinking" in entry)
    key = known or free_name(name, proposal.models)
    proposal.models[key] = entry
    return key
