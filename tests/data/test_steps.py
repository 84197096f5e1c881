import pytest

from rlrecsys.core.errors import InputError
from tests.data.logs import load, steps_of

LOGS = {
    "file order without time": ("user item / 1 b / 2 c / 1 a", ["B A |", "C |"]),
    "equal times keep file order": ("user item time / 1 c 9 / 1 b 5 / 1 a 5", ["B A C |"]),
    "a pause ends the visit": ("user item time / 1 a 0 / 1 b 1800 / 1 c 3601", ["A B | C |"]),
    "sessions overrule pauses": ("user item time session / 1 a 0 x / 1 b 9000 x / 1 c 9001 y", ["A B | C |"]),
    "overlapping visits stay whole": (
        "user item time session / 1 a 1 x / 1 b 1 y / 1 c 2 x / 1 d 2 y",
        ["A C | B D |"],
    ),
    "a blank session follows the pause": (
        "user item time session / 1 a 0 x / 1 b 5 . / 1 c 9000 .",
        ["A B | C |"],
    ),
    "no click information": ("user item impression position / 1 a i 2 / 1 b i 1", ["A B |"]),
    "all clicked and no list": ("user item click time / 1 a 1 0 / 1 b 1 0", ["A B |"]),
    "lists are ordered by position": (
        "user item time impression position click / 1 a 0 i 2 1 / 1 c 1 j 1 0 / 1 b 2 i 1 0",
        ["[b A] [c] |"],
    ),
    "impression ids of one visit": (
        "user item time impression click / 1 a 0 i 1 / 2 b 0 i 0 / 1 c 9000 i 0",
        ["[A] | [c] |", "[b] |"],
    ),
    "lists and consumption mixed": (
        "user item impression click / 1 a i 0 / 1 b i . / 1 c . . / 1 d . 1 / 1 e . 0",
        ["[a b] C D [e] |"],
    ),
    "a list for each moment": ("user item time click / 1 a 0 0 / 1 b 0 1 / 1 c 1 1", ["[a B] [C] |"]),
    "a list for each row": ("user item click / 1 a 0 / 1 b 1", ["[a] [B] |"]),
    "one moment in any order": ("user item time position click / 1 a 0 2 0 / 1 b 0 1 1", ["[B a] |"]),
    "a restarting position": (
        "user item position click / 1 a 1 0 / 1 b 1 1 / 1 c 2 0 / 1 d 1 0",
        ["[a] [B c] [d] |"],
    ),
    "a click on a row of its own": (
        "user item time impression position click / 1 a 0 i 1 0 / 1 b 0 i 2 0 / 1 b 7 i . 1",
        ["[a B] |"],
    ),
    "events with impression ids": (
        "user item impression event / 1 a i view / 1 b i view / 1 b i click / 1 c . view",
        ["[a B] C |"],
    ),
    "events without them": (
        "user item time event / 1 a 0 impression / 1 b 0 impression / 1 a 5 click / 1 c 6 click",
        ["[A b] C |"],
    ),
}


@pytest.mark.parametrize(("log", "expected"), LOGS.values(), ids=LOGS)
def test_rows_become_steps(log, expected):
    assert steps_of(load(log)) == expected


@pytest.mark.parametrize("first", [0, 1])
def test_positions_count_from_zero_and_keep_their_gaps(first):
    log = f"user item impression position click / 1 a i {first} 1 / 1 b i {first + 2} 0 / 1 c j {first + 1} 0"
    assert load(log).sequences.positions.tolist() == [0, 2, 1]


def test_a_purchase_credits_the_latest_impression_of_its_visit():
    dataset = load(
        """user item time impression click event
        1 a 0    i 0 .
        1 a 10   j 1 .
        1 b 10   j 0 .
        1 a 20   . . Purchase
        1 a 30   k 0 .
        1 b 9000 . . purchase""",
        reward={"purchase": 5, "click": 1},
    )
    assert steps_of(dataset) == ["[a] [A b] [a] | B |"]
    assert dataset.sequences.rewards.tolist() == [0, 6, 0, 0, 5]
    assert dataset.summary()["merged_rows"] == 1


@pytest.mark.parametrize(
    ("log", "weights", "rewards", "sentence"),
    [
        ("user item click / 1 a 1 / 1 b 0", {}, [1, 0], "Clicks over a visit."),
        ("user item reward rating / 1 a -2 5 / 1 b . 4", {}, [-2, 0], "reward column"),
        ("user item event / 1 a view / 1 b cart", {"cart": 3}, [0, 3], "cart = 3"),
        ("user item event / 1 a view / 1 b cart", {"cart": 3, "click": 1}, [1, 3], "click = 1"),
        ("user item rating / 1 a 4 / 1 b 1 / 1 c . / 1 d 4", {}, [1, 0, 0.75, 1], "rating / 4"),
        ("user item dwell / 1 a 10 / 1 b 30 / 1 c 10 / 1 d .", {}, [1, 2, 1, 1], "dwell / 10"),
    ],
)
def test_objective(log, weights, rewards, sentence):
    dataset = load(log, reward=weights, held_out=0)
    assert dataset.sequences.rewards.tolist() == rewards
    assert sentence in dataset.summary()["objective"]


@pytest.mark.parametrize(
    ("log", "weights", "message"),
    [
        ("user item event / 1 a purchase", {"purchse": 5}, "did you mean 'purchase'"),
        ("user item / 1 a", {"purchase": 5}, "--column event="),
        ("user item event reward / 1 a cart 1", {"cart": 5}, "--column reward="),
        ("user item click / 1 a 0", {}, "no row was clicked"),
    ],
)
def test_an_objective_that_cannot_be_met_is_refused(log, weights, message):
    with pytest.raises(InputError, match=message):
        load(log, reward=weights)
