"""Where a workflow computes its slates."""

from contextlib import AbstractContextManager, nullcontext


def scoring_at(address: str | None) -> AbstractContextManager[None]:
    if not address:
        return nullcontext()
    from rlrecsys.training.scoring import scoring_on  # Ray takes seconds to import

    return scoring_on(address)
