from scipy.stats import loguniform
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

distributions = {
    "pca__n_components": range(8, 49),
    "svc__C": loguniform(1e-2, 1e3),
    "svc__gamma": loguniform(1e-5, 1e-1),
}
pipeline = make_pipeline(PCA(), SVC())
search = RandomizedSearchCV(pipeline, distributions, n_iter=10, cv=3)
search.fit(*load_digits(return_X_y=True))
print(f"Best accuracy {search.best_score_:.3f} with {search.best_params_}")
