"""`python -m evenstep` is the `evenstep` command."""

import sys

from evenstep.cli import main

sys.exit(main())
