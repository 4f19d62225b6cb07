import wsgi  # noqa: F401 (it starts Django)
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client


def setup(path: str) -> None:
    call_command("migrate", run_syncdb=True)


def log_in(path: str) -> Client:
    (client := Client(SERVER_NAME="localhost")).force_login(User.objects.get_or_create(username="ann")[0])
    return client
