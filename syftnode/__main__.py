import sys

from syftnode.cli import main

sys.exit(main())
