import argparse
import sqlite3
import sys


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--database", default="todo.db")
    parser.add_argument("--finish", type=int, required=True)
    given = parser.parse_args()
    with sqlite3.connect(given.database) as db:
        db.execute("INSERT INTO finished SELECT text FROM tasks WHERE id = ?", [given.finish])
        if not db.execute("DELETE FROM tasks WHERE id = ?", [given.finish]).rowcount:
            print("no such task", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
