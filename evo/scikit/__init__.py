"""This package offers the search as a scikit-learn estimator."""
