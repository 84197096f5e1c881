# Another shop: more items and topics, longer slates and visits, and prices.
world: shop
items: 600
topics: 12
slate_size: 6
taste: 1.5
bait_share: 0.2
temptation: 1.3
position_bias: 0.2
boredom: 0.3
disappointment: 0.8
leave_log_odds: -2.5
price_spread: 0.3
catalogue_seed: 7
