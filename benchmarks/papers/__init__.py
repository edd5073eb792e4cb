"""The experiments of the MPENAS and HOTNAS papers, as far as the tables allow."""
