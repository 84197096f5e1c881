"""RLRBM: the machine, the lists that it draws, and the policy that tunes it on them."""
