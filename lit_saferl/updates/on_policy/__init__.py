"""Update rules that learn from one fresh rollout."""
