"""`python -m retape`"""

import sys

from retape._cli import main

sys.exit(main())
