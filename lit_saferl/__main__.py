"""`python -m lit_saferl ...` is `lit-saferl ...`."""

import sys

from lit_saferl.cli import main

if __name__ == "__main__":
    sys.exit(main())
