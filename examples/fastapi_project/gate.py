from collections.abc import Iterator

from fastapi.testclient import TestClient
from teams import app


def start(path: str) -> Iterator[TestClient]:
    with TestClient(app) as client:
        yield client
