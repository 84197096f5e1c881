# A news feed that the user model cannot express exactly.
world: feed
