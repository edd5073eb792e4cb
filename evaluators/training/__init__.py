"""The built-in trainer for image classification. Only `settings` may be imported without torch."""
