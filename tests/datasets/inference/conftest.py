import pytest

from tests.datasets import tables


@pytest.fixture
def read(tmp_path):
    def read(content, target=None, **flags):
        (tmp_path / "table.csv").write_text(content, encoding="utf-8")
        return tables.read(tmp_path / "table.csv", target, **flags)

    return read


@pytest.fixture
def column(read):
    """Reads these cells as the column `name`, beside another."""

    def column(cells, name="x", **flags):
        quoted = (str(cell).replace('"', '""') for cell in cells)
        return read(f"{name},other\n" + "".join(f'"{cell}",{at % 3}.5\n' for at, cell in enumerate(quoted)), **flags)

    return column
