# A shop with no long-term effect, where click-greedy is as good as anything.
world: shop
boredom: 0
disappointment: 0
impatience: 0
catalogue_seed: 3
