# A page of 3 rows and 2 columns, with position and neighbour effects. See rlrecsys/envs/grid.py.
world: grid
rows: 3
columns: 2
sameness: 0.8
pairing: 0.4
