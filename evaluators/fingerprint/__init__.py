"""A fingerprint says what an evaluator is made of, so that no search takes another's results.

An unchanged program must give an equal fingerprint in any process, folder and version of Python.
"""

from evaluators.fingerprint.objects import digest_of, fingerprint
from evaluators.fingerprint.record import Fingerprint

__all__ = ["Fingerprint", "digest_of", "fingerprint"]
