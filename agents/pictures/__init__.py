"""Pictures of a decision. Matplotlib is imported only when one is drawn.

It may import all of `agents`.
"""

from stepswarm.agents.pictures.decision import decision_frame, plot_decision

__all__ = ["decision_frame", "plot_decision"]
