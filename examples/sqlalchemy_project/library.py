"""Lending a book through a pooled SQLAlchemy engine."""

import os

from sqlalchemy import URL, ForeignKey, create_engine, update
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

database = os.environ.get("EFFECTGATE_DATABASE", "library.db")
engine = create_engine(URL.create("sqlite", database=database))


class Base(DeclarativeBase):
    pass


class Book(Base):
    __tablename__ = "books"
    title: Mapped[str] = mapped_column(primary_key=True)
    copies: Mapped[int]


class Loan(Base):
    __tablename__ = "loans"
    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str] = mapped_column(ForeignKey("books.title"))


class NoCopy(Exception):
    pass


def lend(title: str) -> None:
    with Session(engine) as session, session.begin():
        take = update(Book).where(Book.title == title, Book.copies > 0)
        if not session.connection().execute(take.values(copies=Book.copies - 1)).rowcount:
            raise NoCopy(title)
        session.add(Loan(title=title))


def setup(path: str) -> None:
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add_all([Book(title="Emma", copies=1), Book(title="Dune", copies=0)])
