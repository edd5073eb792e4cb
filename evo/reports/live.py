"""Show a running search."""

from contextlib import nullcontext

live_view = nullcontext
