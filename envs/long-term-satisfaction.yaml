# RecSim's long-term satisfaction. Planning ahead pays only well above this sensitivity.
world: long-term-satisfaction
candidates: 10
sensitivity: 0.01
