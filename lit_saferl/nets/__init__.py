"""Networks, and the statistics that scale their inputs and outputs."""
