"""These names have moved to `fidelity.chain.regression`."""

from fidelity.chain.regression import Kernel as Kernel
from fidelity.chain.regression import Points as Points
