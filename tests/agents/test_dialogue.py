from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch

from rlrecsys.bundle.storage import load, save_bundle
from rlrecsys.core.errors import InputError
from rlrecsys.core.progress import silent
from rlrecsys.core.seeding import seeded
from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.evaluation.contests import contests
from rlrecsys.recommenders.clicks import Clicks
from rlrecsys.recommenders.dialogue import policy as training
from rlrecsys.recommenders.dialogue.hierarchy import Hierarchy, with_returns
from rlrecsys.recommenders.dialogue.policy import DialogueConfig, DialoguePolicy
from rlrecsys.recommenders.dialogue.rules import Rule
from rlrecsys.recommenders.dialogue.simulator import SUCCESS, Callers, Manners, Simulator
from rlrecsys.recommenders.dialogue.talk import ASK, Move, Questions, Talk
from tests.bundle.runs import film_log, make_run
from tests.serving.sites import Site

COLOURS = ["red", "green", "blue", "black"]
SHIRTS = pl.DataFrame(
    [(n, COLOURS[n % 4], "SMLX"[n // 4 % 4], f"brand{n // 16}") for n in range(64)],
    ["item", "colour", "size", "brand"],
    orient="row",
)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    """Phone users want the first two brands, and desk users the others."""
    items = tmp_path_factory.mktemp("shirts") / "items.csv"
    SHIRTS.write_csv(items)
    users = np.arange(3000)
    wanted = np.random.default_rng(0).integers(32, size=len(users)) + 32 * (users % 2)
    log = pl.DataFrame({"user": users, "item": wanted, "device": np.array(["phone", "desk"])[users % 2]})
    dataset = load_dataset(log, DataOptions(items=items, context=["device"]))

    @cache
    def fitted(**settings):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(training, "VALIDATION_CALLERS", 300)
            patch.setattr(training, "IMITATIONS", 100)
            config = DialogueConfig(**{"shown": 2, "turns": 10, "dialogues": 0} | settings)
            return DialoguePolicy.fit(dataset, Part.TRAIN, config, 0, silent)

    fitted.dataset = dataset
    return fitted


def reward(policy, dataset):
    clicks = Clicks.among(dataset, dataset.parts == Part.TEST)
    callers = policy.callers(clicks, 2000, torch.Generator().manual_seed(0))
    return policy.simulator.outcomes(policy.hierarchy.speak, callers)["reward"].mean()


def colours(error):
    return Questions([("colour", COLOURS)], torch.eye(4, dtype=torch.bool).repeat(4, 1), error)


def played(speaker, count=200, **manners):
    simulator = Simulator(colours(manners.get("error", 0.15)), Manners(shown=1, **manners))
    generator, numbers = torch.Generator().manual_seed(0), torch.arange(count)
    luck = torch.rand((count, simulator.manners.turns + 1, 4), generator=generator)
    callers = Callers(numbers % 16, numbers, torch.zeros(count, 16), torch.eye(2)[numbers % 2], luck)
    return simulator, callers, list(simulator.play(speaker, callers, generator))


def test_the_belief_follows_bayes_rule():
    questions, no = colours(0.2), torch.tensor([False])
    talk = Talk.opened(torch.zeros(1, 16), torch.ones(1, 16).bool(), torch.zeros(1, 0), 5, no)
    is_it_red = Move(torch.tensor([ASK]), torch.tensor([1]), torch.tensor([[0]]))
    belief = talk.after(questions, is_it_red, questions.firsts[[1]], no).logits.softmax(1)
    assert belief[0, ::4].sum() == pytest.approx(0.8 / (0.8 + 3 * 0.2))


def test_visitors_err_as_often_as_they_should():
    def is_it_red(view, generator):
        return Move(0 * view.goals + ASK, 0 * view.goals + 1, view.items)

    _, callers, (first, second) = played(is_it_red, 4000, turns=2, error=0.3, unsure=0.2, small_talk=0)
    answered = ~first.goes_on
    said_yes, is_red = second.view.items[:, 0] % 4 == 0, callers.wanted % 4 == 0
    assert answered.float().mean() == pytest.approx(0.8, abs=0.03)
    assert (said_yes != is_red)[answered].float().mean() == pytest.approx(0.3, abs=0.03)


def test_one_dialogue_may_run_out_of_questions_while_others_still_ask():
    with seeded(0):
        turns = played(Hierarchy(5, 2, segments=1).explore, small_talk=0)[2]
    assert any((turn.move.questions == 5).any() and (turn.move.acts == ASK).any() for turn in turns)


def test_leaving_costs_as_much_as_any_failure():
    def deaf(view, generator):
        return Move(0 * view.goals + ASK, 0 * view.goals, view.items)

    simulator, callers, turns = played(deaf, small_talk=0.5, offence=1)
    assert len(turns[1]) < 0.7 * len(turns[0])
    assert (simulator.outcomes(deaf, callers)["reward"] == -25).all()


def test_a_goals_meta_return_is_its_rewards_and_then_the_next_goals_return():
    gamma, turns = 0.9, played(Rule("entropy", 0.5), 40, unsure=0.5)[2]
    every, returns = with_returns(turns, gamma)
    longest = 0
    for dialogue in range(40):
        own, (meta, inner) = every[every.dialogues == dialogue], returns[every.dialogues == dialogue].T
        starts = [0, *((~own.goes_on).nonzero()[:, 0] + 1).tolist()]
        for start, stop in pairwise(starts):
            discounts, longest = gamma ** torch.arange(stop - start), max(longest, stop - start)
            following = gamma ** (stop - start) * meta[stop : stop + 1].sum()
            torch.testing.assert_close(meta[start], discounts @ own.reward[start:stop] / SUCCESS + following)
            torch.testing.assert_close(inner[start], discounts @ own.progress[start:stop])
    assert longest > 2


def test_each_segment_learns_as_a_blind_policy_would_from_its_dialogues_alone():
    every, returns = with_returns(played(Rule("entropy", 0.5))[2], 0.9)

    def learned(hierarchy, turns, returns):
        optimiser = torch.optim.SGD(hierarchy.parameters(), 1e-4)
        for _ in range(3):
            optimiser.zero_grad()
            hierarchy.loss(turns, returns).sum().backward()
            optimiser.step()
        return list(hierarchy.parameters())

    with seeded(0):
        segmented = learned(Hierarchy(5, 2, segments=2), every, returns)
    for segment in range(2):
        own = every.view.context[:, segment] == 1
        blind = replace(every[own], view=replace(every.view[own], context=every.view.context[own, :0]))
        with seeded(0):
            alone = learned(Hierarchy(5, 0, segments=1), blind, returns[own])
        for both, one in zip(segmented, alone, strict=True):
            torch.testing.assert_close(both[segment], one[0])


def test_one_segment_is_the_blind_policy_and_context_helps_either_way(fit):
    blind, one = fit(personalisation="none"), fit(personalisation="segment", segments=1)
    torch.testing.assert_close(blind.state_dict(), one.state_dict(), rtol=0, atol=0)
    for policy in (fit(), fit(personalisation="segment")):
        assert reward(policy, fit.dataset) > reward(blind, fit.dataset) + 1


def test_reinforcement_unlearns_what_the_teacher_has_wrong(fit):
    """The teacher answers all small talk, though these visitors do not mind being ignored."""
    manners = {"small_talk": 0.4, "offence": 0}
    taught, reinforced = fit(**manners), fit(**manners, dialogues=20_000, lr=0.05)
    assert reward(reinforced, fit.dataset) > reward(taught, fit.dataset) + 2


def test_the_report_sets_it_beside_the_rules(fit):
    rows = contests(fit(), fit.dataset)["dialogues"].rows
    success = {name: row["success"].mean for name, row in rows.items()}
    assert success["dialogue"] > success["random questions"]
    assert success["maximum entropy"] > success["no questions"] + 0.1
    assert all(1 < row["turns"].mean < 10 for row in rows.values())


@pytest.fixture
def run(fit, tmp_path):
    save_bundle(tmp_path, fit(), fit.dataset.encoder, algo="dialogue")
    return tmp_path


def converse(say, wanted, **visitor):
    shirt, turns = SHIRTS.row(wanted, named=True), []
    while wanted not in map(int, (turn := say(turns=turns, **visitor)).get("items", ())):
        if turn["act"] == "ask":
            truth = shirt[turn["attribute"]]
            turn["answer"] = truth.upper() if turn["value"] is None else turn["value"] == truth
        turns.append(turn)
    return [*turns, turn]


def test_python_and_http_hold_the_same_short_dialogue(run):
    site, recommender = Site(run), load(run)
    for wanted in (5, 22, 31):
        turns = converse(recommender.dialogue, wanted, context={"device": "phone"})
        assert turns == converse(
            lambda **body: site.ok("/dialogue", **body), wanted, context={"device": "phone"}
        )
        assert turns[0]["act"] == "ask"
        assert len(turns) <= 5
    assert site.ok("/dialogue", small_talk=True) == recommender.dialogue(small_talk=True) == {"act": "chat"}
    assert len(site.slate(history=[1], k=3)) == 3


def test_a_dialogue_obeys_filters_and_blocks_and_repeats_nothing(run):
    site, turns = Site(run), []
    site.admin("block", items=[1])
    while (turn := site.ok("/dialogue", user="u", turns=turns, candidates=[1, 2, 3, 4, 5], exclude=[2])).get(
        "items"
    ) != []:
        turns.append(turn)
    assert sorted(int(item) for turn in turns for item in turn.get("items", ())) == [3, 4, 5]
    few = {"item": {"gte": 3, "lt": 5}}
    for ask in (load(run).dialogue, lambda **body: site.ok("/dialogue", **body)):
        assert set(map(int, converse(ask, 3, filter=few)[-1]["items"])) == {3, 4}


@pytest.mark.parametrize(
    ("turn", "complaint"),
    [
        ({"act": "ask", "attribute": "color"}, "did you mean 'colour'"),
        ({"act": "ask", "attribute": "colour", "value": "pink"}, "unknown value"),
        ({"act": "ask", "attribute": "colour", "answer": "gren"}, "did you mean 'green'"),
        ({"act": "recommend"}, "needs its 'items'"),
        ({"act": "sing"}, "'chat', 'ask' or 'recommend'"),
    ],
)
def test_a_bad_turn_is_refused_with_its_fault(turn, complaint, run):
    response = Site(run).post("/dialogue", json={"turns": [turn]})
    assert (response.status_code, complaint in response.text) == (422, True)
    with pytest.raises(InputError, match=complaint):
        load(run).dialogue([turn])


def test_another_run_says_that_it_holds_no_dialogues(tmp_path):
    response = Site(make_run(tmp_path, film_log())).post("/dialogue", json={})
    assert (response.status_code, "--algo dialogue" in response.text) == (409, True)
