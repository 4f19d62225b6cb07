import wsgi  # noqa: F401 (it starts Django)
from django.core.management import call_command
from tickets import models, services  # noqa: F401


def setup(path: str) -> None:
    call_command("migrate", run_syncdb=True)
    models.Show.objects.create(title="Hamlet", seats_left=10)
