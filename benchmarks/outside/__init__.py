"""Tasks that this project did not write, each learned from only its environment, limit and number of steps."""
