from django.db import transaction

from .models import Booking, Show


class SoldOut(Exception):
    pass


@transaction.atomic
def book(title: str, seats: int) -> int:
    return _save(_find(title, seats), seats)


def book_after_looking(title: str, seats: int) -> int:
    """Wrong: the writes are atomic, but the show was read before the transaction began."""
    show = _find(title, seats)
    with transaction.atomic():
        return _save(show, seats)


def _find(title: str, seats: int) -> Show:
    show: Show = Show.objects.get(title=title)
    if show.seats_left < seats:
        raise SoldOut(title)
    return show


def _save(show: Show, seats: int) -> int:
    show.seats_left -= seats
    show.save()
    return int(Booking.objects.create(show=show, seats=seats).pk)
