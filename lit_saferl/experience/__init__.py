"""Experience: rollouts as a dataset, and what is measured and estimated from them."""
