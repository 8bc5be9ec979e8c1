"""A small service with a race in it, for the tutorial. It needs Flask and psycopg."""

import os

import psycopg
from flask import Flask

app = Flask(__name__)


@app.post("/items/<int:item>/buy")
def buy(item: int) -> tuple[dict[str, int], int]:
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        row = db.execute("SELECT stock FROM item WHERE id = %s", [item]).fetchone()
        if row is None or row[0] < 1:
            return {"stock": 0}, 409
        db.execute("UPDATE item SET stock = %s WHERE id = %s", [row[0] - 1, item])
        db.execute("INSERT INTO sale (item_id) VALUES (%s)", [item])
        return {"stock": row[0] - 1}, 201
