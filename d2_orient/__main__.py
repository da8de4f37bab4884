"""``python -m d2_orient`` is ``d2-orient``."""

from .cli import main

if __name__ == "__main__":
    main()
