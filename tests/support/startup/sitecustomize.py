"""Each interpreter that a test starts runs this first.

A third of a short process's time would go to looking for garbage among its imports.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)

# Python takes this to mean that there is no such module, so no search counts it as the user's.
raise ImportError(name=__name__)
