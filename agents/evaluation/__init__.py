"""Playing episodes, and comparing agents on them."""
