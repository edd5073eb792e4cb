"""Other search libraries, driven on the benchmark tables under the protocol's clock.

They run in an environment of their own (`requirements.txt`), since DEHB needs numpy 1. Nothing
here imports the product, and only the `*_peer` modules import a peer.
"""
