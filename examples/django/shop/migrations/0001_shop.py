from django.conf import settings
from django.db import migrations


class Migration(migrations.Migration):  # type: ignore[misc]
    operations = (migrations.RunSQL((settings.SQL / "schema.sql").read_text()),)
