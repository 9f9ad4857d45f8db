import sys

from stepswarm.scripts.benchmarks.yardstick.command import main

if __name__ == "__main__":
    sys.exit(main())
