"""`python -m colonnade` is the `colonnade` command."""

import sys

from colonnade.cli import main

sys.exit(main())
