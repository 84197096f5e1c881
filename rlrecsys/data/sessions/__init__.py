"""From rows to each user's visits, lists and baskets."""
