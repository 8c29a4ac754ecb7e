import hashlib
import json
from dataclasses import dataclass, field

import pytest

from flash_eval_pipeline.core.errors import NewerFormat
from flash_eval_pipeline.storage.tables import Table


@dataclass
class Before:
    name: str


@dataclass
class After(Before):
    count: int = 7
    tags: list[str] = field(default_factory=list)


OLD, NEW = Table("things", Before), Table("things", After)


def test_an_older_file_reads_with_defaults_and_keeps_its_hash_until_they_are_used(tmp_path):
    first = OLD.write(tmp_path, {}, [Before("a"), Before("b")], {}).hash
    rows = NEW.read(tmp_path, {}).rows
    assert rows == [After("a"), After("b")]
    assert NEW.write(tmp_path, {}, rows, {}).hash == first
    rows[0].tags.append("new")
    assert NEW.write(tmp_path, {}, rows, {}).hash != first
    assert NEW.read(tmp_path, {}).rows == [After("a", tags=["new"]), After("b")]


def test_columns_of_a_later_release_are_never_dropped(tmp_path):
    NEW.write(tmp_path, {}, [After("a", 8)], {})
    with pytest.raises(NewerFormat):
        OLD.read(tmp_path, {})


@dataclass
class Mixed:
    text: str | None
    number: float | None
    words: list[str]


@pytest.mark.parametrize("count", [0, 1, 1000, 2501])
def test_a_table_written_in_batches_has_the_hash_of_its_whole_columns(tmp_path, count):
    def digest(value):
        return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

    rows, table = (
        [Mixed(f'Zoë "{n}"\x7f' if n % 3 else None, n, ["😀"] * (n % 2)) for n in range(count)],
        Table("m", Mixed),
    )
    columns = {
        "text": digest([row.text for row in rows]),
        "number": digest([float(n) for n in range(count)]),
        "words": digest([row.words for row in rows]),
    }
    assert table.write(tmp_path, {}, rows, {"a": 1}).hash == digest([columns, {"a": 1}])
    assert table.read(tmp_path, {}).rows == rows
