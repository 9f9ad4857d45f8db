import os

from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
# Tests run in two processes, whose thread pools would only fight for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Without it, one of scikit-learn's estimator checks skips.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

# No deadline, because the first example may have to compile.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
