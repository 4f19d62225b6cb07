import sqlite3
from contextlib import closing

from flask import Flask, request


def create_app(database: str) -> Flask:
    app = Flask(__name__)

    @app.post("/polls/<name>")
    def vote(name: str) -> tuple[dict[str, str], int]:
        with closing(sqlite3.connect(database)) as db, db:
            if not db.execute("UPDATE polls SET votes = votes + 1 WHERE name = ?", [name]).rowcount:
                return {"error": "no such poll"}, 404
            db.execute("INSERT INTO ballots VALUES (?, ?)", [name, request.form["voter"]])
        return {"poll": name}, 201

    return app
