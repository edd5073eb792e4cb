"""What evaluators are given, and the tools to write and test them."""

import lazy_loader

# The names in __init__.pyi load on first use, as the proxies import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
