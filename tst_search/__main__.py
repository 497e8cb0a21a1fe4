"""The entry point of `python -m tst_search`."""

from tst_search.cli.main import main

main()
