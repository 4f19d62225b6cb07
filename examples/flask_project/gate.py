from flask.testing import FlaskClient
from polls import create_app


def make_client(path: str) -> FlaskClient:
    return create_app(database=path).test_client()
