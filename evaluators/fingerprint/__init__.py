"""What an evaluator is made of, so that a resumed search can name what has changed.

Equal programs must give equal fingerprints in any process and any folder.
"""

from evaluators.fingerprint.objects import Fingerprint, fingerprint

__all__ = ["Fingerprint", "fingerprint"]
