import csv
import io

import pytest

from flash_eval_pipeline_tests.support.project import label_project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = label_project(tmp_path_factory.mktemp("query"), wrong=2)
    assert project.cli("run", "--date", "2026-03-01").status == 0
    return project


def test_results_are_queried_with_no_build(project):
    sql = "select run_date, operation, count(*) filter (flagged) as flagged from sample_scores group by all"
    assert project.cli("query", sql, "--json").json == {
        "columns": ["run_date", "operation", "flagged"],
        "rows": [{"run_date": "2026-03-01", "operation": "sentiment", "flagged": 2}],
    }
    assert project.cli("query", sql).stdout.split()[-3:] == ["2026-03-01", "sentiment", "2"]
    assert not (project.folder / "data/warehouse.duckdb").exists()


def test_json_keeps_every_column_and_has_no_nan(project):
    outcome = project.cli("query", "select 1.5 as a, 'nan'::double as a, [1, null] as b", "--json")
    assert outcome.json["rows"] == [{"a": 1.5, "a_1": None, "b": [1, None]}]


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(project):
    outcome = project.cli("query", "select '=1+1' as a, -3.5 as b, null as c, 'x,\ny' as d", "--csv")
    assert list(csv.reader(io.StringIO(outcome.stdout))) == [["a", "b", "c", "d"], ["'=1+1", "-3.5", "", "x,\ny"]]


def test_a_long_table_says_that_it_is_cut(project):
    assert "first 1,000 of 1,001 rows" in project.cli("query", "from range(1001)").stderr


@pytest.mark.parametrize(
    ("sql", "told"),
    [
        ("selec 1", "syntax error"),
        ("select scor from sample_scores", "score"),
        ("from model_comparison", "flash-eval reports"),
        ("select 'x'::int", "convert"),
        ("delete from sample_scores", "only reads"),
    ],
)
def test_bad_sql_is_explained(project, sql, told):
    outcome = project.cli("query", sql)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert told in outcome.stderr
