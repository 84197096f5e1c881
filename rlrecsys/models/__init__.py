"""History encoders, the user model, and recommenders that need no RL."""
