"""The policy to take away: measuring learnt policies alone, fitting them to limits, and choosing one."""
