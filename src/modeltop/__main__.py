"""`python -m modeltop`."""

from modeltop.cli.entry import main

main()
