from django.db import models


class Show(models.Model):
    title = models.TextField(unique=True)
    seats_left = models.IntegerField()


class Booking(models.Model):
    show = models.ForeignKey(Show, on_delete=models.CASCADE)
    seats = models.IntegerField()
    created = models.DateTimeField(auto_now_add=True)
