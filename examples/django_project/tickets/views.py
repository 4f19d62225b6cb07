from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.urls import path

from .models import Booking, Show

HOUSE_SEATS = 2


@login_required
@transaction.atomic
def announce(request: HttpRequest) -> JsonResponse:
    show = Show.objects.create(title=request.POST["title"], seats_left=10 - HOUSE_SEATS)
    Booking.objects.create(show=show, seats=HOUSE_SEATS)
    return JsonResponse({"id": show.pk}, status=201)


urlpatterns = [path("shows/", announce)]
