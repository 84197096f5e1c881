"""The terms that a report may use. It defines those that it does use."""

TERMS = {
    "click-greedy": "The supervised ranker. It shows what is likeliest to be clicked now, and plans nothing.",
    "r4ba": "The supervised ranker for baskets, which predicts the next basket from the earlier ones.",
    "ltv": "An RL agent that ranks each item by its reward now plus its long-term value.",
    "deepchain": "RL agents, one for each kind of page, that share the reward of the whole visit.",
    "hrl4ba": "Two RL agents that hide unrepresentative purchases from the basket ranker.",
    "untrained": "The agent before any training. What the trained agent adds to it is owed to RL.",
    "popular": "The most clicked items, the same for everyone.",
    "sequential-rules": "The items that most often followed the user's latest clicks in the log.",
    "session-knn": "The items of the past sessions that are most like the user's.",
    "frequency": "What each user has bought most often.",
    "NDCG": "How high in the list the item that was really clicked stands. 1 is first, and 0 is absent.",
    "HR": "Hit rate: the share of lists that hold an item that was really clicked.",
    "MRR": "Mean reciprocal rank: 1 if the clicked item is first, 1/2 if it is second, and so on.",
    "recall": "The share of the items really taken that the list holds.",
    "precision@1": "How often the item that a predictor finds likeliest is the one that was clicked.",
    "log-loss": "How surprised a predictor is by what happened. Lower is better.",
    "regret": "What a policy gives up beside the best one in its table.",
    "held-out": "Measured on rows that training did not see.",
    "simulated": "Measured on modelled users.",
    "off-policy": "Estimated by reweighting what real users did under the policy that wrote the log.",
    "effective sample": "How many of the log's impressions or visits an estimate is worth after reweighting.",
    "propensit": "The chance with which the site showed an item. Off-policy estimates need it.",
}
SPELLED = {"propensit": "propensity"}


def terms_in(text: str) -> dict[str, str]:
    return {SPELLED.get(term, term): meaning for term, meaning in TERMS.items() if term in text}
