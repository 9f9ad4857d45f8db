"""A comparison's rows as text, charts, HTML and CSV. Of `evaluation`, it may import `entries`."""
