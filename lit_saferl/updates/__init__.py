"""Update rules, one a file, and the machinery that they share."""
