"""`python -m imbframe`."""

from imbframe.cli.app import main

if __name__ == "__main__":
    main()
