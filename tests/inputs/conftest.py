from tests.engine.conftest import in_empty_folder  # noqa: F401
