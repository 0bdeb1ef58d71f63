from contextlib import contextmanager

import structlog
import structlog.testing


@contextmanager
def capture_logs():
    """structlog's own leaves its defaults configured, and later tests would find the server's logs in their stdout."""
    configured = structlog.is_configured()
    try:
        with structlog.testing.capture_logs() as logs:
            yield logs
    finally:
        if not configured:
            structlog.reset_defaults()
