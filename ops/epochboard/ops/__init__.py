"""What operators use: the command line and the page."""
