"""Teams of agents under one limit."""
