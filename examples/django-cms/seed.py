"""Four pages in a menu, each with text in both of its placeholders, and an editor who is signed in."""

from cms.api import add_plugin, create_page
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.test import Client

for title in ["News", "Events", "Tickets", "Contact"]:
    page = create_page(title, "page.html", "en", in_navigation=True)
    for slot, placeholder in page.get_admin_content("en").rescan_placeholders().items():
        add_plugin(placeholder, "TextPlugin", "en", body=f"<p>The {slot} of {title}.</p>")

# stampede.toml sends this session's key with each write.
Client().force_login(User.objects.create_superuser("editor"))
Session.objects.update(session_key="onlyforthisexample", expire_date="2100-01-01T00:00Z")
