import sys

from stepswarm.scripts.main import main

sys.exit(main())
