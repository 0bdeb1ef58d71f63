"""The operator's page: `app` serves it, `guard` protects it, `views` and `acts` answer it, and `static/` draws it."""
