"""The on-policy family."""
