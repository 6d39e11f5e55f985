"""Update rules that learn from a replay buffer."""
