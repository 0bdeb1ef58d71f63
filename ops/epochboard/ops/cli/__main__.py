"""`python -m epochboard.ops.cli`, for where the `epochboard` script is not on PATH."""

from epochboard.ops.cli import main

main()
