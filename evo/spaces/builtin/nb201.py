"""These names have moved to `evo.spaces.builtin.nas_bench`."""

from evo.spaces.builtin.nas_bench import Nb201 as Nb201
