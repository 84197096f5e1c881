from functools import partial

import pytest
import ray
from polars.testing import assert_frame_equal

import rlrecsys
from rlrecsys.core.local_ray import local_ray
from rlrecsys.training import scoring
from tests.quick import SMALL_MODEL


def test_recommend_and_evaluate_give_on_a_cluster_what_they_give_alone(shop_file, tmp_path, monkeypatch):
    rlrecsys.train(shop_file, run := tmp_path / "run", algo="click-greedy", settings=SMALL_MODEL)
    later = rlrecsys.simulate({"world": "shop", "items": 40}, visits=100, seed=1)
    recommend = partial(rlrecsys.recommend, run, users=range(1200), at=2e9)  # several chunks for each task
    lists, results = recommend(), rlrecsys.evaluate(run, later)

    spread, answers = scoring._spread, []
    monkeypatch.setattr(scoring, "FEWEST_POINTS", 10)
    monkeypatch.setattr(scoring, "_spread", lambda *given: answers.append(spread(*given)) or answers[-1])
    with local_ray(num_cpus=2):
        address = ray.get_runtime_context().gcs_address
        assert_frame_equal(recommend(address=address), lists, abs_tol=1e-4)
        assert len(answers.pop()) == lists["user"].n_unique()
        rows = rlrecsys.evaluate(run, later, address=address).comparisons["ranking"].rows
        assert any(answers)
    for metric, expected in results.comparisons["ranking"].rows["click-greedy"].items():
        assert rows["click-greedy"][metric].mean == pytest.approx(expected.mean, abs=1e-3)
