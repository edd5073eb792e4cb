"""`evoladder fit` beside what a user would have done in the same time, by test accuracy.

Each run is a process of its own, with an empty cache of features. Finished runs are kept in
runs.csv, under the machine's label and the time, and are not run again.
"""
