# SARDINE's SlateTopK-BoredInf, on a catalogue drawn by its recipe.
world: sardine
items: 1000
slate_size: 10
steps: 100
sharpness: 100
threshold: 0.65
examination: 0.85
inertia: 0.95
boredom_clicks: 5
