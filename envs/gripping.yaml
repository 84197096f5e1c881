# Gripping items lengthen the visit and wear the user out, so the best visit makes a poor month.
world: generated
days: 28
leaving: -0.7
quality: 0.6
wear: 1.8
retention: 1.0
exhaustion: 0.2
