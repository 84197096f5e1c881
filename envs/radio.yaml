# A world of your own. Run it with this folder on PYTHONPATH.
world: "radio:Radio"
stations: 6
