"""Off-policy findings, as they are stored in `metrics.json`."""

from typing import Literal, Self

from pydantic import BaseModel

from rlrecsys.evaluation.intervals import Estimate

Verdict = Literal["better", "worse", "cannot tell"]
Criterion = Literal["visit", "impression"]
Unit = Literal[Criterion, "user"]
"""What reward is averaged over. Only an A/B test follows a user over a period."""
LOGGING = "logging"
"""The rival that is no run, but whatever wrote the log."""


class Answer(BaseModel):
    """An estimate with its 95% interval, or the `reason` why the log cannot tell."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    estimator: str | None = None
    assumes: str | None = None
    effective_sample_size: float | None = None
    missing_support: float | None = None
    lower_bound: float | None = None
    """The 95% high-confidence bound, which rests on no approximation of the estimate's distribution."""
    logged: Estimate | None = None
    """What the logging policy earned."""
    estimators: dict[str, Estimate] = {}
    """Every estimator that the log supports."""

    @property
    def interval(self) -> Estimate | None:
        return None if self.estimate is None else Estimate(mean=self.estimate, low=self.low, high=self.high)

    @property
    def note(self) -> str | None:
        """Where the estimate comes from, or why there is none."""
        return self.reason or (f"{self.estimator}, if {self.assumes}" if self.assumes else self.estimator)


class OffPolicy(Answer):
    """Reward per impression, with the other measures beside it."""

    propensities: Literal["logged", "estimated", "none"] = "none"
    impressions: int = 0
    users: int = 0
    clicks_per_impression: Answer | None = None
    reward_per_visit: Answer | None = None
    reward_per_visitor: Answer | None = None

    @property
    def method(self) -> str:
        caveat = " They are each item's share of its slot, which is wrong if the log was personalised."
        counts = f"{self.impressions:,} impressions of {self.users:,} users"
        return (
            f"{counts}, with {self.propensities} propensities.{caveat * (self.propensities == 'estimated')}"
        )

    @property
    def measures(self) -> dict[str, Answer]:
        answers = {
            "reward per impression": self,
            "clicks per impression": self.clicks_per_impression,
            "reward per visit": self.reward_per_visit,
            "reward per visitor": self.reward_per_visitor,
        }
        return {name: answer for name, answer in answers.items() if answer is not None}


class Gate(BaseModel):
    verdict: Verdict
    reason: str
    against: str
    by: Unit = "visit"
    gain: Estimate | None = None
    """The paired difference in reward per visit or an impression that decided, or failed to."""
    share: Estimate | None = None
    """`gain` as a share of what the rival earns."""

    @classmethod
    def undecided(cls, objection: str, against: str, by: Unit) -> Self:
        return cls(verdict="cannot tell", reason=as_sentence(objection), against=against, by=by)

    @property
    def rival(self) -> str:
        return "the logging policy" if self.against == LOGGING else self.against

    def sentence(self, policy: str) -> str:
        if self.verdict == "cannot tell":
            return f"Cannot tell whether {policy} is better than {self.rival}. {self.reason}"
        return f"{policy} is {self.verdict} than {self.rival} (off-policy). {self.reason}"


def verdict_on(gain: Estimate) -> Verdict:
    return "better" if gain.above_zero else "worse" if gain.below_zero else "cannot tell"


def as_sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
