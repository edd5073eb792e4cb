"""Searches that are warm from earlier ones, or start from a belief, beside cold ones and peers."""
