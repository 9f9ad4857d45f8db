"""Optional packages. The helpers live in the planner, which has an extra of its own."""

from stepswarm.planner.extras import import_extra, install_message

__all__ = ["import_extra", "install_message"]
