import pytest

from sparseharmonic.app.project import Project
from tests.project.pools import write_pool


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path / "job", write_pool(tmp_path / "pool.csv", 90), show="text")
