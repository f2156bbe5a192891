"""MovieLens downloads as tables with rightly typed attributes. Small enough for pandas to read."""

from pathlib import Path

import pandas as pd

from sparkcf.errors import InputError

_RATINGS = ["user_id", "item_id", "rating", "timestamp"]
_OCCUPATIONS_1M = (
    "other,academic,artist,clerical,college student,customer service,health care,executive,farmer,homemaker,"
    "school student,lawyer,programmer,retired,sales,scientist,self-employed,technician,tradesman,unemployed,writer"
)
_GENRES_100K = (
    "unknown,Action,Adventure,Animation,Children's,Comedy,Crime,Documentary,Drama,Fantasy,Film-Noir,Horror,Musical,"
    "Mystery,Romance,Sci-Fi,Thriller,War,Western"
)


def read_movielens(folder: Path) -> dict[str, pd.DataFrame]:
    """By relative output path: `ratings`, `items`, and where the download has them `users` and `folds/u1/train`..."""
    readers = {"u.data": _read_100k, "ratings.dat": _read_1m, "ratings.csv": _read_csv_layout}
    for marker, reader in readers.items():
        if (folder / marker).is_file():
            try:
                return reader(folder)
            except (OSError, ValueError, KeyError) as error:
                raise InputError(f"{folder} is not a whole MovieLens download: {error}. Unpack it again.") from None
    raise InputError(
        f"{folder} has none of {', '.join(readers)}. Give the local folder of an unpacked MovieLens download."
    )


def _read_100k(folder: Path) -> dict[str, pd.DataFrame]:
    genres = _GENRES_100K.split(",")
    movies = _read(folder / "u.item", "|", ["item_id", "title", "released", "video", "url", *genres])
    movies["genres"] = movies[genres].astype(bool).dot(pd.Index(genres) + "|").str.rstrip("|")
    tables = {
        "ratings": _ratings(folder / "u.data", "\t"),
        "users": _read(folder / "u.user", "|", ["user_id", "age", "gender", "occupation", "zip"]),
        "items": _items(movies),
    }
    for fold in (f"u{number}" for number in range(1, 6) if (folder / f"u{number}.base").exists()):
        tables[f"folds/{fold}/train"] = _ratings(folder / f"{fold}.base", "\t")
        tables[f"folds/{fold}/test"] = _ratings(folder / f"{fold}.test", "\t")
    return tables


def _read_1m(folder: Path) -> dict[str, pd.DataFrame]:
    tables = {
        "ratings": _ratings(folder / "ratings.dat", "::"),
        "items": _items(_read(folder / "movies.dat", "::", ["item_id", "title", "genres"])),
    }
    if (folder / "users.dat").exists():
        users = _read(folder / "users.dat", "::", ["user_id", "gender", "age", "occupation", "zip"])
        tables["users"] = users.assign(occupation=users["occupation"].map(dict(enumerate(_OCCUPATIONS_1M.split(",")))))
    return tables


def _read_csv_layout(folder: Path) -> dict[str, pd.DataFrame]:
    names = {"userId": "user_id", "movieId": "item_id"}
    ratings, movies = (pd.read_csv(folder / name).rename(columns=names) for name in ("ratings.csv", "movies.csv"))
    return {"ratings": _typed(ratings[_RATINGS]), "items": _items(movies.replace("(no genres listed)", ""))}


def _read(file: Path, separator: str, names: list[str]) -> pd.DataFrame:
    engine = "python" if len(separator) > 1 else "c"
    return pd.read_csv(file, sep=separator, names=names, encoding="latin-1", dtype={"zip": str}, engine=engine)


def _ratings(file: Path, separator: str) -> pd.DataFrame:
    return _typed(_read(file, separator, _RATINGS))


def _typed(ratings: pd.DataFrame) -> pd.DataFrame:
    return ratings.astype({"user_id": "int64", "item_id": "int64", "rating": "float64", "timestamp": "int64"})


def _items(movies: pd.DataFrame) -> pd.DataFrame:
    return movies[["item_id", "title"]].assign(
        year=movies["title"].str.extract(r"\((\d{4})\)[^(]*$")[0].astype("Int64"),
        genres=movies["genres"].fillna("").map(lambda text: text.split("|") if text else []),
    )
