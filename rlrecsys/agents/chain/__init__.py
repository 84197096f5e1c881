"""DeepChain: page agents with one critic, and the policies that ship them."""
