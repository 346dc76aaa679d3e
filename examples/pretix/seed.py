"""An organizer, a live event, an item with a quota, and a token that may change the item."""

from datetime import timedelta

from django.utils.timezone import now
from django_scopes import scopes_disabled
from pretix.base.models import Organizer
from pretix.base.settings import GlobalSettingsObject

GlobalSettingsObject().settings.update_check_perform = False

with scopes_disabled():
    organizer = Organizer.objects.create(name="Hall", slug="hall")
    # Far ahead, because the dump is kept and the sale ends with the event.
    date = now() + timedelta(days=3650)
    event = organizer.events.create(name="Concert", slug="concert", currency="EUR", date_from=date, live=True)
    item = event.items.create(name="Ticket", default_price=25, admission=True)
    event.quotas.create(name="Seats", size=500).items.add(item)
    team = organizer.teams.create(name="Box office", all_events=True, all_event_permissions=True)
    team.tokens.create(name="Audit", token="only-for-this-example")
