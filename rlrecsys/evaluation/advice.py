"""What to do with a run: ship it, test it first or leave it, and why."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rlrecsys.evaluation.gain import RANKERS
from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.results import Comparison, Results

Action = Literal["Ship", "Test first", "Do not ship"]
SIMPLE_BASELINES = ("frequency", "popular", "random")
"""Strongest first."""


class Lift(NamedTuple):
    """The shipped policy's gain over one rival, as a share of the rival's score."""

    rival: str
    share: Estimate | None  # None where the log cannot tell
    source: str
    measure: str

    def __str__(self) -> str:
        size = self.share.span("+.1%") if self.share else "cannot tell"
        return f"Against {self.rival}: {size}, in {self.measure} ({self.source})."


@dataclass(frozen=True)
class Advice:
    action: Action
    reason: str
    lifts: list[Lift]
    grounds: list[str]
    """How far the lifts can be trusted, in sentences."""


def advise(results: Results) -> Advice:
    lifts = [lift for lift in (_over_ranker(results), *_over_baselines(results), _on_log(results)) if lift]
    return Advice(*_decision(results), lifts, list(_grounds(results)))


def share_over(table: Comparison, name: str, rival: str) -> Estimate:
    """The gain as a share of the rival's score, with Fieller's interval, which allows for doubt about both.

    It is paired where one of the two is the table's baseline. Otherwise the interval errs on the wide side.
    """
    ours, theirs = (table.rows[each][table.metrics[0]] for each in (name, rival))
    gain, size = ours.mean - theirs.mean, abs(theirs.mean) or math.inf
    if ours.high is None:
        return Estimate(mean=gain / size, low=None, high=None)
    # Squared margins stand in for variances, all on the scale of the rival's score.
    share, own, other = gain / size, (_margin(ours) / size) ** 2, (_margin(theirs) / size) ** 2
    paired = table.gains.get({rival: name, name: rival}.get(table.baseline, table.baseline))
    spread = (_margin(paired) / size) ** 2 if paired else own + other
    covariance = math.copysign(0.5, theirs.mean) * (own - other - spread)
    if other >= 1:  # the rival's score may be 0, so it is taken as it stands
        other = covariance = 0
    centre = (share - covariance) / (1 - other)
    margin = math.sqrt(max(0, centre**2 - (share**2 - spread) / (1 - other)))
    return Estimate(mean=share, low=centre - margin, high=centre + margin)


def _decision(results: Results) -> tuple[Action, str]:
    algo, gate, tables = results.algo, results.gate, results.policy_tables
    if tables and not results.data:
        return "Do not ship", f"{algo} was trained on a simulator's inner state, so it is for study only."
    if not results.on_later_log and (leader := _ahead_of(results)):
        return "Do not ship", f"{algo} does worse than {leader}, so use that in its place."
    if gate and gate.verdict == "better":
        return "Ship", f"{algo} would have earned more from your users than {_rival(results)}."
    if gate and gate.verdict == "worse":
        loss = f"{algo} would have earned less per {gate.by} than {_rival(results)}"
        if results.horizon_days and results.gain and results.gain.low > 0:
            return "Test first", f"{loss}, but in simulation it wins over {results.horizon_days:g} days."
        return "Do not ship", f"{loss}."
    if not tables:
        return "Test first", f"{algo} was not scored on held-out rows."
    if (lift := _over_ranker(results)) and lift.share:
        if lift.source == "simulated" and lift.share.above_zero:
            return "Test first", f"{algo} wins in simulation, and only an A/B test can confirm it."
        if lift.share.mean < 0:
            return "Test first", f"{algo} is not shown to do as well as {lift.rival}."
    return _by_ranking(results)


def _by_ranking(results: Results) -> tuple[Action, str]:
    """A log of lists shows that the site has a policy already, which a ranking metric does not test."""
    algo, simple = results.algo, _simple_baseline(results)
    if simple is None:
        return "Test first", f"Nothing here sets {algo} against a simpler method."
    if not share_over(results.comparisons["ranking"], algo, simple).above_zero:
        return "Test first", f"{algo} is not shown to predict held-out clicks better than {simple}."
    lead = f"{algo} predicts held-out clicks better than {simple}"
    if results.gate or results.on_later_log or results.data.get("impressions"):
        return "Test first", f"{lead}, but the log cannot tell whether it beats {_rival(results)}."
    return "Ship", f"{lead}. If your site has a recommender already, compare the two in an A/B test."


def _ahead_of(results: Results) -> str | None:
    """A baseline that is shown to beat the shipped policy in the table that decides."""
    for table in results.policy_tables[:1]:
        rivals = [table.baseline, *(SIMPLE_BASELINES if table.source == "held-out" else ())]
        for name in (name for name in rivals if name in table.rows and name != results.algo):
            if share_over(table, results.algo, name).below_zero:
                return name
    return None


def _simple_baseline(results: Results) -> str | None:
    rows = ranking.rows if (ranking := results.comparisons.get("ranking")) else {}
    others = (name for name in SIMPLE_BASELINES if name in rows and name != results.algo)
    return next(others, None) if results.algo in rows else None


def _over_ranker(results: Results) -> Lift | None:
    for table in results.policy_tables:
        if results.algo in table.gains:
            share = share_over(table, results.algo, table.baseline)
            if table.baseline in RANKERS and (gain := results.gain):  # with more doubts than the table's
                share = Estimate(mean=gain.estimate, low=gain.low, high=gain.high)
            return Lift(table.baseline, share, table.source, table.metrics[0])
    return None


def _over_baselines(results: Results) -> list[Lift]:
    """Where the case rests on predicting clicks: the simple baseline, and the ranker's strongest rival."""
    table, first, simple = (
        results.comparisons.get("ranking"),
        _over_ranker(results),
        _simple_baseline(results),
    )
    simulated = "visits" in results.comparisons
    if table is None or simple is None or (first and simulated):
        return []
    others = [name for name in table.rows if name not in (results.algo, "random")]
    best = max(others, key=lambda name: table.rows[name][table.metrics[0]].mean, default=simple)
    return [
        Lift(rival, share_over(table, results.algo, rival), table.source, table.metrics[0])
        for rival in dict.fromkeys([simple, simple if first or simulated else best])
        if not (first and rival == first.rival)
    ]


def _on_log(results: Results) -> Lift | None:
    gate = results.gate
    if gate is None:
        return Lift(_rival(results), None, "off-policy", "reward per visit") if results.off_policy else None
    return Lift(_rival(results), gate.share, "off-policy", f"reward per {gate.by}")


def _rival(results: Results) -> str:
    gate = results.gate
    return gate.against if gate and gate.rival == gate.against else "your site's own policy"


def _grounds(results: Results) -> list[str]:
    first, gate, sentences = _over_ranker(results), results.gate, []
    if first and first.source == "simulated" and results.data:
        sentences += _simulation_grounds(results, first.rival)
    elif ranking := results.comparisons.get("ranking"):
        sentences.append(
            f"{ranking.metrics[0]} is measured on real users' later clicks, which training did not see. "
            "It says how well clicks are predicted, and not how many more a list would cause."
        )
    doubt = f"Whether {results.algo} beats {_rival(results)} is not known"
    if gate and gate.verdict != "cannot tell":
        sentences.append(f"The gain over {_rival(results)} reweights what real users did. {gate.reason}")
    elif gate:
        sentences += [f"{doubt}. {gate.reason}", *_beside_the_site(results)]
    elif results.off_policy and results.off_policy.reason:
        sentences.append(f"{doubt}, since {results.off_policy.reason}.")
    return sentences


def _beside_the_site(results: Results) -> list[str]:
    """A gain over the ranker misleads where the site already earns more than either."""
    table, found = results.comparisons.get("visits"), results.off_policy
    real = found.reward_per_visit.logged if found and found.reward_per_visit else None
    if not (table and real and results.algo in table.rows) or results.horizon_days:
        return []
    forecasts = " and ".join(
        f"{table.rows[name][table.metrics[0]].mean:.3g} for {name}"
        for name in dict.fromkeys([results.algo, table.baseline])
    )
    earned = f"your site earned {real.mean:.3g} per visit"
    return [f"As a rough guide, {earned}, and the simulator forecasts {forecasts}."]


def _simulation_grounds(results: Results, rival: str) -> list[str]:
    sentences = [f"The gain over {rival} is simulated, by a model of your users that was fitted to the log."]
    if effects := results.effects:
        borne = sum(share.above_zero for share in effects.values())
        which = f"{borne} of the {len(effects)} effects" if len(effects) > 1 else "the one effect"
        verb = "do not bear out" if (borne, len(effects)) == (0, 1) else "bear out"
        sentences.append(
            f"Real held-out users {verb} {which} that this model found. "
            "The simulation counts an effect only as far as they do."
        )
    elif results.gain:
        sentences.append(results.gain.evidence)
    ranking = results.comparisons.get("ranking")
    if ranking and results.algo in ranking.gains and ranking.gains[results.algo].below_zero:
        loss = -share_over(ranking, results.algo, ranking.baseline).mean
        sentences.append(
            f"Its {ranking.metrics[0]} on the next click is {loss:.0%} below that of {ranking.baseline}. "
            "That is to be expected: a policy that plans ahead passes over the likeliest click on purpose."
        )
    return sentences


def _margin(estimate: Estimate) -> float:
    return 0 if estimate.high is None else estimate.high - estimate.mean
