from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from bson import Decimal128, Int64, ObjectId

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.files import Row

HEX = "5f0000000000000000000abc"
NOON = datetime(2026, 3, 25, 12, tzinfo=UTC)
MIDNIGHT = datetime(2026, 3, 25, tzinfo=UTC)
NOON_EPOCH = 1774440000

READINGS = {
    "identifier": [
        *[(seven, "7") for seven in (7, 7.0, "7", " 7 ", "7.0", "7,0", Int64(7))],
        *[(same, same) for same in ("007", "-5", "1.10", "1e5", "None", "a b")],
        *[(oid, HEX) for oid in (ObjectId(HEX), f"ObjectId({HEX})", f'ObjectId("{HEX}")')],
        (0, "0"),
        ('="007"', "007"),
        (2**63 + 1, "9223372036854775809"),
    ],
    "text": [
        *[(same, same) for same in (" a\n", "None", "NA", "no", "007", '["a"]', "'=1")],
        (["é", {"a": None}], '["é", {"a": null}]'),
        ([], "[]"),
        (False, "false"),
        (ObjectId(HEX), HEX),
        (NOON, "2026-03-25T12:00:00+00:00"),
        ({"id": ObjectId(HEX), "n": Decimal("0.5")}, f'{{"id": "{HEX}", "n": 0.5}}'),
        (b"caf\xc3\xa9", "café"),
    ],
    "number": [
        *[(same, 1234.5) for same in (1234.5, "1234.5", "1234,5", "1,234.5", "1.234,5", "1 234,5", "1'234.5")],
        *[(same, 1234.5) for same in ("1.2345e3", "+1234.5", Decimal("1234.5"), Decimal128("1234.5"))],
        *[(unknown, None) for unknown in ("NA", "n/a", "NaN", "null")],
        ("0,125", 0.125),
        ("1.234", 1.234),
        ("1.234.567", 1234567),
        ("\u22125", -5),
        (0, 0),
    ],
    "integer": [
        *[(same, 1200) for same in (1200, 1200.0, "1200", "1200.0", "1,200", "1.200", Int64(1200))],
        ("9007199254740993", 9007199254740993),
        (0.0, 0),
    ],
    "moment": [
        *[(NOON_EPOCH * unit, NOON) for unit in (1, 1.0, 1000, 10**6, 10**9)],
        *[(day, MIDNIGHT) for day in (date(2026, 3, 25), "2026-03-25", "20260325", 20260325, "25-Mar-2026")],
        *[
            (text, NOON)
            for text in (
                NOON.replace(tzinfo=None),
                "2026-03-25T12:00:00Z",
                "2026-03-25 12:00",
                "2026-03-25T14:00:00.000+02:00",
                "2026-03-25 07:00:00 -0500",
                "2026-03-25 12:00:00 UTC",
                "2026/03/25 12:00",
                "25/03/2026 12:00",
                "3/25/26 12:00 PM",
                "25.03.2026, 12:00:00",
                "March 25, 2026 12:00",
                "Wed, 25 Mar 2026 12:00:00 GMT",
                "Wed Mar 25 2026 13:00:00 GMT+0100 (Central European Time)",
                str(NOON_EPOCH),
                f"{NOON_EPOCH}000",
                20260325120000,
                ObjectId.from_datetime(NOON),
            )
        ],
        ("01.02.2026", datetime(2026, 2, 1, tzinfo=UTC)),
        ("2026/01/02", datetime(2026, 1, 2, tzinfo=UTC)),
        ("03/03/2026", datetime(2026, 3, 3, tzinfo=UTC)),
        ("NaT", None),
    ],
    "items": [
        *[(same, ["a", "b"]) for same in (["a", "b"], '["a", "b"]', "['a', 'b']")],
        *[(same, []) for same in ([], "[]", "null")],
        ("[Reuters] Oil fell", ["[Reuters] Oil fell"]),
        ({"title": "a"}, [{"title": "a"}]),
    ],
    "flag": [
        *[(yes, True) for yes in (True, 1, "TRUE", "Yes", "1.0")],
        *[(no, False) for no in (False, 0, "false", "no", "0")],
    ],
}

REFUSALS = {
    "identifier": ["1.23457E+15", 1.2345678901234567e18, ["a"], True],
    "text": [b"\xff"],
    "number": ["1,234", "12 ms", "1,23,4", "inf", float("inf"), "1e999", 10**400, True, [1], ".", "1_000"],
    "integer": [1.5, "1.5", "15.000", True],
    "moment": [
        "01/02/2026",
        "25-03-26",
        "12 03 2026",
        "1.77444E+12",
        "soon",
        "March",
        "12:00",
        "2026-02-30",
        46106,
        "2026-03-25 12:00 CST",
    ],
    "items": ['["a", "b', "['a' 'b']", 3],
    "flag": ["maybe", 2],
}


@pytest.mark.parametrize(
    ("accessor", "value", "expected"), [(name, *case) for name, cases in READINGS.items() for case in cases]
)
def test_spellings_of_one_value_read_alike(accessor, value, expected):
    assert getattr(Row({"f": value}, "here"), accessor)("f") == expected


@pytest.mark.parametrize(
    ("accessor", "value"), [(name, value) for name, values in REFUSALS.items() for value in values], ids=str
)
def test_what_is_malformed_or_ambiguous_is_refused_with_its_place(accessor, value):
    with pytest.raises(FlashEvalError, match=r"^a\.csv line 2, field 'f': .+\. [A-Z].+\.$") as caught:
        getattr(Row({"f": value}, "a.csv line 2"), accessor)("f")
    assert repr(value)[:50] in str(caught.value)


@pytest.mark.parametrize("values", [{}, {"f": None}, {"f": ""}, {"f": " \t"}, {"f": float("nan")}])
@pytest.mark.parametrize("accessor", ["get", "structured", *READINGS])
def test_absent_and_blank_are_unknown(values, accessor):
    assert getattr(Row(values, "here"), accessor)("f") == ([] if accessor == "items" else None)


@pytest.mark.parametrize(
    ("values", "field", "expected"),
    [
        ({"a": {"b": 1}}, "a.b", 1),
        ({"a.b": 1, "a": {"b": 2}}, "a.b", 1),
        ({"a.b": {"c": 1}}, "a.b.c", 1),
        ({"a": [{"b": 1}, {"b": 2}]}, "a.1.b", 2),
        ({"a": [{"b": 1}, {"b": 2}]}, "a.b", [1, 2]),
        ({"a": [1]}, "a.1", None),
        ({"a": '{"b": [1]}'}, "a.b.0", 1),
        ({"a": "text"}, "a.b", None),
        ({"Input ID": 1}, "input_id", 1),
        ({"ID": 1, "id": 2}, "id", 2),
        ({"_id": 1}, "id", None),
    ],
)
def test_paths(values, field, expected):
    assert Row(values, "here").get(field) == expected


def test_two_names_that_fit_equally_are_refused():
    with pytest.raises(FlashEvalError, match="could be 'Input ID' or 'INPUT_ID'"):
        Row({"Input ID": 1, "INPUT_ID": 2}, "here").get("input_id")
