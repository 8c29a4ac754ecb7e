import asyncio
import json
import subprocess
import sys
from collections import Counter
from itertools import combinations

import pytest
from scipy import stats

from flash_eval_pipeline import FlashEvalError, Gateway
from flash_eval_pipeline.serve.router import assign
from flash_eval_pipeline_tests.support.traffic import live_project, trial

USERS = [f"user-{n}" for n in range(100_000)]
FEW = USERS[:10_000]


@pytest.mark.parametrize("weights", [{"a": 0.9, "b": 0.1}, {"a": 5, "b": 3, "c": 2, "d": 0}])
def test_users_divide_by_weight(weights):
    found = Counter(assign("trial", user, weights) for user in USERS)
    for arm, weight in weights.items():
        low, high = stats.binom.interval(0.999, len(USERS), weight / sum(weights.values()))
        assert low <= found[arm] <= high


def test_assignment_is_the_same_in_every_process():
    script = (
        "import json; from flash_eval_pipeline.serve.router import assign;"
        "print(json.dumps([assign('trial', f'user-{n}', {'a': 1, 'b': 1}) for n in range(500)]))"
    )
    there = subprocess.run([sys.executable, "-c", script], env={"PYTHONHASHSEED": "7"}, capture_output=True, check=True)
    assert json.loads(there.stdout) == [assign("trial", user, {"a": 1, "b": 1}) for user in USERS[:500]]


def test_the_recipe_never_changes():
    # At equal weights the larger of `printf 'trial\nARM\nUSER' | sha256sum` wins.
    assert "".join(assign("trial", user, {"a": 1, "b": 1}) for user in USERS[:16]) == "baabaaabbabbabaa"


def test_experiments_are_independent():
    """Over many pairs of experiments, the p-values of independence are spread evenly."""
    arms = [[assign(f"trial-{n}", user, {"a": 1, "b": 1}) for user in USERS[:2000]] for n in range(20)]
    tables = (stats.contingency.crosstab(*pair).count for pair in combinations(arms, 2))
    p_values = [stats.chi2_contingency(table, correction=False).pvalue for table in tables]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize("growing", ["a", "z"])
def test_nobody_leaves_a_growing_arm(growing):
    members = set()
    for share in (0.01, 0.1, 0.5, 0.9, 1):
        now = {user for user in FEW if assign("trial", user, {"m": 1 - share, growing: share}) == growing}
        assert members < now
        members = now


def test_the_order_and_scale_of_the_weights_do_not_matter():
    for user in FEW:
        assert assign("trial", user, {"a": 0.9, "b": 0.1}) == assign("trial", user, {"b": 10, "a": 90})


def route(project, *arguments):
    return asyncio.run(Gateway.from_contract(project.folder / "contract.yaml").route_model(*arguments))


def test_route_model_follows_the_named_experiment_while_it_is_active(tmp_path):
    project = live_project(tmp_path, experiments=trial(new=1))
    assert route(project, "ambient", "u1", "trial") == "new"
    assert route(project, "ambient", "u1") == "old"
    assert route(project, "ambient", None, "trial") == "old"
    project.configure(experiments={"trial": trial(new=1)["trial"] | {"active": False}})
    assert route(project, "ambient", "u1", "trial") == "old"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ambiant", "u1"), "Did you mean 'ambient'"),
        (("ambient", "u1", "trail"), "Did you mean 'trial'"),
        (("chat", "u1", "trial"), "is on 'ambient', not on 'chat'"),
    ],
)
def test_wrong_names_are_refused(tmp_path, arguments, message):
    surfaces = {"ambient": {"model": "old"}, "chat": {"model": "old"}}
    with pytest.raises(FlashEvalError, match=message):
        route(live_project(tmp_path, surfaces=surfaces, experiments=trial(new=1)), *arguments)


def test_two_active_experiments_on_a_surface_are_refused(tmp_path):
    project = live_project(tmp_path, experiments=trial(new=1) | {"other": trial(old=1)["trial"]})
    with pytest.raises(FlashEvalError, match="both active"):
        route(project, "ambient", "u1")
