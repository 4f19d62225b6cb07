"""Starts Django for the suite, as manage.py does for a command."""

import os

import django
from django.core.management import call_command

os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
django.setup()

from tickets import models, services  # noqa: E402, F401


def setup(path: str) -> None:
    call_command("migrate", run_syncdb=True)
    models.Show.objects.create(title="Hamlet", seats_left=10)
