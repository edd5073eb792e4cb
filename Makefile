PYTHON ?= python3
DATA ?= ../shared
SUITES ?= yahpo tables transnas noisy fronts warm functions bbob limits folds ensembles live objectives overhead
BIN := .venv/bin
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
LOWEST := import tomllib; print("\n".join(tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]).replace(">=", "=="))
SITE_PACKAGES := import sysconfig; print(sysconfig.get_path("purelib"))

# Tests start hundreds of processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test slow lint wheel lowest soak gpu bench bench-peers

run: .venv/installed
	$(BIN)/evoladder run

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadgroup

slow: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadgroup -m slow

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/installed
	.ci/check-wheel

# The tests, with the lowest version of each dependency that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) -c '$(LOWEST)' > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/pins.txt --editable '.[dev]'
	.venv-lowest/bin/pytest -q -n 2 --dist loadgroup

soak: .venv/installed
	$(BIN)/python -m benchmarks.soak --kills 1000

gpu: .venv/installed
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.trainer --device cuda
	$(BIN)/python -m benchmarks fit --data $(DATA) --device cuda --machine GPU

# Our side of every comparison but `fit` and `shrink`. The peers' runs are kept in benchmarks/results.csv.
bench: .venv-peers/installed
	$(ONE_THREAD) .venv-peers/bin/python -m benchmarks $(SUITES) --data $(DATA)

# Any runs that the peers lack. DEHB needs an older numpy.
bench-peers: .venv-peers/installed .venv-peers-numpy1/installed
	$(ONE_THREAD) .venv-peers/bin/python -m benchmarks $(SUITES) --data $(DATA) --peers
	$(ONE_THREAD) .venv-peers-numpy1/bin/python -m benchmarks tables --data $(DATA) --peers

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev,onnx,ray]'
	@# pip would use one core. Some libraries ship files for other Pythons, which do not compile.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib evo evaluators fidelity || true
	touch $@

.venv-peers/installed: benchmarks/peers/requirements.txt .venv/installed
	$(PYTHON) -m venv .venv-peers
	$(BIN)/python -c '$(SITE_PACKAGES)' > "$$(.venv-peers/bin/python -c '$(SITE_PACKAGES)')/product.pth"
	.venv-peers/bin/pip install --quiet --no-deps --requirement $<
	touch $@

.venv-peers-numpy1/installed: benchmarks/peers/requirements-numpy1.txt
	$(PYTHON) -m venv .venv-peers-numpy1
	.venv-peers-numpy1/bin/pip install --quiet --no-deps --requirement $<
	touch $@
