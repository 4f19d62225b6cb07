import sys

import todo


def run(path: str, arguments: list[str]) -> None:
    sys.argv = ["todo", "--database", path, *arguments]
    sys.exit(todo.main())
