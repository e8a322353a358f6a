"""The `stridewise` command."""

import sys

from ._native import _run_command


def main() -> int:
    """Runs the command with the process's arguments, and gives its exit status."""
    return _run_command(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
