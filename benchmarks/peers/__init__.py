"""Other search libraries, driven on the benchmark tables under the protocol's clock.

They run in environments of their own (`requirements*.txt`). Nothing here imports the product, and
only the modules named after a peer import it.
"""
