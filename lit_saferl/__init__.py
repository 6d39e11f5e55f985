"""Safe reinforcement learning on PyTorch Lightning."""
