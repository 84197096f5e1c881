"""One module per RL method: config, network and loss."""
