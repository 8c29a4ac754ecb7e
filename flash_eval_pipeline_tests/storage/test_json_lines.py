from dataclasses import dataclass

import pytest

from flash_eval_pipeline.core.errors import FlashEvalError, NewerFormat
from flash_eval_pipeline.core.record import Record
from flash_eval_pipeline.storage.json_lines import LineFormat


@dataclass
class Grown:
    name: str
    added: int = 7


class GrownRecord(Record):
    name: str
    added: int = 7


@pytest.mark.parametrize("kind", [Grown, GrownRecord])
@pytest.mark.parametrize("line", [b'{"format_version":1,"name":"a"}\n', b'{"name": "a", "format_version": 1}'])
def test_an_older_line_reads_with_the_defaults_of_later_fields(kind, line):
    assert LineFormat(kind, "").entry(line, "log line 1") == kind(name="a", added=7)


@pytest.mark.parametrize("line", [b'{"format_version":1,"added":1}', b'{"name":"a"}', b"[1]", b"\xff"])
def test_damage_is_told_from_a_newer_format(line):
    lines = LineFormat(Grown, "Mend it.")
    with pytest.raises(FlashEvalError, match=r"log line 3 is damaged\. Mend it\."):
        lines.entry(line, "log line 3")
    with pytest.raises(NewerFormat):
        lines.entry(b'{"format_version":10,"name":"a"}', "log line 3")
