# RecSim's interest evolution, as in the SlateQ paper.
world: interest-evolution
candidates: 10
slate_size: 3
