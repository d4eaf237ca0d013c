"""Speed measurements: a regression suite and a race against other libraries."""
