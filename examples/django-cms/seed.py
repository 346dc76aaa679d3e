"""Four pages in a menu, each with text in both of its placeholders."""

from cms.api import add_plugin, create_page

for title in ["News", "Events", "Tickets", "Contact"]:
    page = create_page(title, "page.html", "en", in_navigation=True)
    for slot, placeholder in page.get_admin_content("en").rescan_placeholders().items():
        add_plugin(placeholder, "TextPlugin", "en", body=f"<p>The {slot} of {title}.</p>")
