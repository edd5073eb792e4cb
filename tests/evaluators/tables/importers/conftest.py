import pytest

from evaluators.tables.importers import Selection, Source, convert


@pytest.fixture
def load():
    def table_of(format_name, path, **selection):
        return convert(format_name, Source(path), Selection(**selection)).table

    return table_of
