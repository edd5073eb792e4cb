import pytest

from evaluators.tables.importers import BenchmarkFile, Selection, convert


@pytest.fixture
def load():
    def table_of(format_name, path, **selection):
        return convert(format_name, BenchmarkFile(path), Selection(**selection)).table

    return table_of
