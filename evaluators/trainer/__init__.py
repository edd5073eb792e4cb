"""The built-in trainer: its data, networks, proxies, training, latency and export."""
