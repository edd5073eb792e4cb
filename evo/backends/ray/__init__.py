"""Workers on a Ray cluster. Importing this package does not import Ray."""

from evo.backends.ray.backend import RayBackend

__all__ = ["RayBackend"]
