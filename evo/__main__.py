import sys

from evo.cli.main import main

sys.exit(main())
