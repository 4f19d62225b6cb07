"""Sign-up on Django's own auth tables."""

import os

import django
from django.apps import apps
from django.conf import settings
from django.contrib import auth
from django.core.management import call_command
from django.db import transaction

settings.configure(
    SECRET_KEY="specimen",
    USE_TZ=True,
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],  # salted, but fast
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": os.environ["EFFECTGATE_DATABASE"],
        }
    },
)
django.setup()
User, Group = auth.get_user_model(), apps.get_model("auth", "Group")


def setup(path):
    call_command("migrate")
    Group.objects.create(name="staff")


def sign_up(name, group):
    user = User.objects.create_user(name, password="secret")
    user.groups.add(Group.objects.get(name=group))
    return user


def sign_up_atomically(name, group):
    with transaction.atomic():
        return sign_up(name, group)
