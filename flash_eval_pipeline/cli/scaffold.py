"""Copying the bundled projects into a user's folder."""

import io
import json
import os
import shutil
from importlib.resources import files
from pathlib import Path

from ruamel.yaml import YAML

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.parity.proposal import Proposal

SCHEMA_FILE = "contract.schema.json"

_PROJECTS = Path(str(files("flash_eval_pipeline"))) / "projects"
_HIDDEN = ("gitignore", "env.example")  # shipped without their dot, so that packaging tools ignore neither


def contract_schema() -> str:
    return json.dumps(Contract.model_json_schema(), indent=2) + "\n"


def make_demo(folder: Path) -> None:
    """A folder that holds the demo already is kept as it is, with whatever the user has tried in it."""
    if not (folder / "recorded").is_dir() or not (folder / "live.yaml").is_file():
        _copy("demo", folder)


def make_starter(folder: Path, export: Path | None, proposal: Proposal | None) -> None:
    _copy("starter", folder)
    (folder / SCHEMA_FILE).write_text(contract_schema(), encoding="utf-8")
    yaml = YAML()
    yaml.width = 120
    yaml.representer.add_representer(type(None), lambda dumper, _: dumper.represent_scalar(_NULL, "null"))
    contract = yaml.load(folder / "contract.yaml")
    contract["start_date"] = clock.today()
    if export and proposal:
        source = {"path": os.path.relpath(export, folder), "sample_size": 100, "strip_html": False}
        contract["source"] = source | {"fields": proposal.fields}
        contract["operations"] = proposal.operations
        contract.ca.items.pop("source", None)
    text = io.StringIO()
    yaml.dump(contract, text)
    (folder / "contract.yaml").write_text(text.getvalue(), encoding="utf-8")


_NULL = "tag:yaml.org,2002:null"


def _copy(project: str, folder: Path) -> None:
    """Nothing is overwritten: a clash is found before the first file is written."""
    origin = _PROJECTS / project
    copies = {
        file: folder / (f".{file.name}" if file.name in _HIDDEN else file.relative_to(origin))
        for file in sorted(origin.rglob("*"))
        if file.is_file()
    }
    for target in (folder / "contract.yaml", *copies.values()):
        if target.exists() and not target.name.startswith("."):
            raise FlashEvalError(f"{target} exists already. Name a new or empty folder.")
    for file, target in copies.items():
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
