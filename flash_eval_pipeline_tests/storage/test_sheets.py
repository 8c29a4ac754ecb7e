import csv

import openpyxl
import pytest

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.files import read_rows
from flash_eval_pipeline.storage.sheets import write_sheet

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]
both_formats = pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx"])


@both_formats
def test_ids_and_values_come_back_unchanged(tmp_path, name):
    ids = ["007", "-5", "-abc", "=x", "@a", "12345678901234567890", "1e5"]
    text = 'Café; "a", b\nc \x1b[0m'
    write_sheet(tmp_path / name, ["id", "text", "n", "list", "none"], [(id, text, -1.5, ["a"], None) for id in ids])
    assert [
        (row.identifier("id"), row.text("text"), row.number("n"), row.items("list"), row.get("none"))
        for row in read_rows(tmp_path / name, columns=["id"])
    ] == [(id, text, -1.5, ["a"], None) for id in ids]


def test_no_csv_cell_starts_a_formula(tmp_path):
    write_sheet(tmp_path / "s.csv", ["=head"], [[text] for text in FORMULAS])
    assert (tmp_path / "s.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "s.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [[f"'{text}"] for text in ["=head", *FORMULAS]]


def test_xlsx_cells_are_typed_as_text(tmp_path):
    write_sheet(tmp_path / "s.xlsx", ["=head"], [[text] for text in [*FORMULAS, "#N/A"]])
    cells = [cell for (cell,) in openpyxl.load_workbook(tmp_path / "s.xlsx").active]
    assert [(cell.value, cell.data_type) for cell in cells] == [(t, "s") for t in ["=head", *FORMULAS, "#N/A"]]


def test_text_too_long_for_excel_says_that_it_was_cut(tmp_path):
    write_sheet(tmp_path / "s.xlsx", ["a"], [["x" * 40_000]])
    text = next(read_rows(tmp_path / "s.xlsx", columns=["a"])).text("a")
    assert len(text) == 32_767
    assert text.endswith("too long for a cell]")


@both_formats
def test_a_failed_write_leaves_the_old_sheet(tmp_path, name):
    write_sheet(tmp_path / name, ["a"], [["old"]])
    with pytest.raises(ZeroDivisionError):
        write_sheet(tmp_path / name, ["a"], ([1 / n] for n in (1, 0)))
    assert [row.text("a") for row in read_rows(tmp_path / name, columns=["a"])] == ["old"]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(FlashEvalError, match=r"\.csv or \.xlsx"):
        write_sheet(tmp_path / "s.pdf", ["a"], [])
