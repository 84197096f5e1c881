# SARDINE's SlateTopK-Bored, on a catalogue drawn by its recipe.
world: sardine
items: 1000
slate_size: 10
steps: 100
sharpness: 100
threshold: 0.65
examination: 0.85
inertia: 1
boredom_clicks: 5
