"""Update rules for a fixed dataset."""
