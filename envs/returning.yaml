# Users come back for four weeks. Tempting items cost returns, long visits exhaust, and loyalty differs.
world: generated
days: 28
leaving: -0.9
retention: 0.8
exhaustion: 0.1
activity: 0.5
loyalty: 0.8
