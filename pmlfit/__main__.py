import sys

from pmlfit.cli.main import main

sys.exit(main())
