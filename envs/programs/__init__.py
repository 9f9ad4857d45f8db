"""Building a formula for a data set, one register at a time."""
