"""A service on Flask, SQLAlchemy, psycopg and redis-py, with their default pools. Its endpoints are racy or sound."""

import functools
import os
import threading
import time
import uuid
from datetime import datetime, timedelta

import redis
from flask import Flask, abort, request, session
from sqlalchemy import ForeignKey, create_engine, func, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "account"
    id: Mapped[int] = mapped_column(primary_key=True)
    balance: Mapped[int]
    failures: Mapped[int] = mapped_column(server_default="0")
    paid_until: Mapped[datetime | None]


class Entry(Base):
    __tablename__ = "entry"
    id: Mapped[int] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("account.id"))
    amount: Mapped[int]
    token: Mapped[uuid.UUID] = mapped_column(default=uuid.uuid4)
    created_at: Mapped[datetime] = mapped_column(default=datetime.now)


class Member(Base):
    __tablename__ = "member"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(unique=True)


engine = create_engine(os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:"))
Base.metadata.create_all(engine)
transaction = sessionmaker(engine).begin
cache = redis.Redis.from_url(os.environ["REDIS_URL"])
app = Flask(__name__)
app.secret_key = "test"
mutex, balances = threading.Lock(), {}


@functools.cache
def members():
    """Each process reads this once, so its first request sends one statement more."""
    with transaction() as db:
        return db.scalars(select(Member.id)).all()


def take(db, account, amount):
    if account.balance < amount:
        abort(409)
    account.balance -= amount
    entry = Entry(account_id=account.id, amount=amount)
    db.add(entry)
    db.flush()
    return {"entry": entry.id, "token": entry.token, "at": entry.created_at.isoformat(), "balance": account.balance}


@app.post("/login")
def login():
    session["user"] = request.form["user"]
    return {"account": {"id": 1}}


@app.post("/withdraw/<int:account>")
def withdraw(account):
    if "user" not in session:
        abort(401)
    members()
    with transaction() as db:
        return take(db, db.get(Account, account, with_for_update="lock" in request.args), request.json["amount"])


@app.post("/withdraw-in-mutex")
def withdraw_in_mutex():
    with mutex, transaction() as db:
        return take(db, db.get(Account, 1), 300)


@app.post("/withdraw-in-lock")
def withdraw_in_lock():
    with cache.lock("account:1", timeout=10, sleep=0.02, raise_on_release_error=False), transaction() as db:
        return take(db, db.get(Account, 1), 300)


@app.post("/withdraw-or-busy")
def withdraw_or_busy():
    if not cache.set("busy:1", 1, nx=True, ex=10):
        return {"result": "busy"}
    try:
        with transaction() as db:
            return take(db, db.get(Account, 1), 300)
    finally:
        cache.delete("busy:1")


@app.post("/withdraw-from-memory")
def withdraw_from_memory():
    with transaction() as db:
        if 1 not in balances:
            balances[1] = db.get(Account, 1).balance
        balances[1] -= 1
        db.execute(update(Account).where(Account.id == 1).values(balance=balances[1]))
    return {}


@app.post("/withdraw-later")
def withdraw_later():
    def work():
        time.sleep(0.1)
        with transaction() as db:
            take(db, db.get(Account, 1), 300)

    threading.Thread(target=work).start()
    return {}, 202


@app.post("/spend")
def spend():
    """The update is atomic, and its check is not. That shows only at the limit."""
    with transaction() as db:
        if db.get(Account, 1).balance < 1 and "free" not in request.args:
            abort(409)
        db.execute(update(Account).where(Account.id == 1).values(balance=Account.balance - 1))
    return {}


@app.post("/book/<int:seats>")
def book(seats):
    with transaction() as db:
        if db.scalar(select(func.count()).select_from(Entry)) >= seats:
            abort(409)
        db.add(Entry(account_id=1, amount=0))
    return {}


@app.post("/sign-up")
def sign_up():
    try:
        with transaction() as db:
            if db.scalar(select(Member).filter_by(email="same@example.com")):
                abort(409)
            db.add(Member(email="same@example.com"))
    except IntegrityError:
        abort(409)
    return {}, 201


@app.post("/wrong-pin")
def wrong_pin():
    with transaction() as db:
        db.get(Account, 1).failures += 1
    abort(401)


@app.post("/renew")
def renew():
    with transaction() as db:
        account = db.get(Account, 1)
        account.paid_until = (account.paid_until or datetime.now()) + timedelta(days=30)
    return {}


@app.post("/transfer/<int:source>/<int:target>")
def transfer(source, target):
    changes = [(source, -10), (target, 10)]
    with transaction() as db:
        for account, change in sorted(changes) if "sorted" in request.args else changes:
            db.execute(update(Account).where(Account.id == account).values(balance=Account.balance + change))
    return {}


@app.post("/transfer-in-two")
def transfer_in_two():
    for account, change in [(1, -10), (2, 10)]:
        with transaction() as db:
            db.execute(update(Account).where(Account.id == account).values(balance=Account.balance + change))
    return {}


def poll():
    while True:
        with transaction() as db:
            db.scalars(select(Entry.id).where(Entry.amount < 0)).all()
        time.sleep(0.02)


if __name__ == "__main__":
    if os.environ.get("POLLS"):
        threading.Thread(target=poll, daemon=True).start()
    app.run(port=int(os.environ["PORT"]), threaded="ONE_THREAD" not in os.environ)
