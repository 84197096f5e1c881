# SARDINE's SlateRerank-Static, on a catalogue drawn by its recipe.
world: sardine
items: 10
slate_size: 10
steps: 10
sharpness: 5
threshold: 0.3
examination: 0.7
inertia: 1
boredom_clicks: 11
