"""Imported in the warm-up. Like the real one, it brings in a package that nothing has needed before."""

import importlib
import os
import time

IMPORTED_AT = time.time()
if os.environ.get("TOY_LATE_PACKAGE"):
    importlib.import_module(os.environ["TOY_LATE_PACKAGE"])
