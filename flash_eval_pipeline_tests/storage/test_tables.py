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
