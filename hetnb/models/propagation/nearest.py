from ..similarity import nearest  # noqa: F401
