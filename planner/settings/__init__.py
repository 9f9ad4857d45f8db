"""What the user asked for, the sizes that follow from it, and the `Context` that searches share.

It may import `vote`, `sampling`, and what those may.
"""
