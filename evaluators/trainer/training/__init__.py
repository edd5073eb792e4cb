"""The built-in trainer. Only `settings` and `recipe` may be imported without torch."""
