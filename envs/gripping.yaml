# Gripping items lengthen the visit and wear the user out, so the best visit makes a poor month.
world: generated
days: 28
leaving: -0.7
quality: 0.6
wear: 2.0
retention: 0.6
exhaustion: 0.2
