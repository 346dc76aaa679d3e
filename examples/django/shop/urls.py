from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import LoginView
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from shop import views

urlpatterns = [
    path("health", views.health),
    path("top", views.top),
    path("products/<int:number>", views.product),
    path("price", csrf_exempt(views.price)),
    path("members/top", login_required(views.members_top)),
    path("accounts/login/", LoginView.as_view()),
]
