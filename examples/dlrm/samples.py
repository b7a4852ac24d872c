"""Turns ratings into the model's inputs. A sample knows only its user's earlier ratings."""

import math
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
from ratings import Rating
from torch import Tensor

LIKED = 4.0  # stars
HISTORY = 20  # liked movies in a bag, at most

Ids = dict[str, tuple[Tensor, ...]]  # by feature, the arguments of its embedding module


class Sample(NamedTuple):
    user: int
    movie: int
    history: list[int]  # the movies liked before
    dense: tuple[float, ...]  # the user's earlier ratings: count, mean, and mean of the last few
    label: bool


class Dataset(NamedTuple):
    train: list[Sample]
    held_out: list[Sample]  # each user's last fifth
    users: int
    movies: int


def make_dataset(ratings: list[Rating]) -> Dataset:
    row_of = {movie: row for row, movie in enumerate(sorted({r.movie for r in ratings}))}
    train: list[Sample] = []
    held_out: list[Sample] = []
    ordered = sorted(ratings, key=lambda r: (r.user, r.time, r.movie))
    by_user = [list(own) for _, own in groupby(ordered, key=lambda r: r.user)]
    for user, own in enumerate(by_user):
        liked: list[int] = []
        total = recent = 0.0
        for count, rating in enumerate(own):
            movie, label = row_of[rating.movie], rating.stars >= LIKED
            dense = math.log1p(count) / 4, total / (count + 1), recent
            sample = Sample(user, movie, liked[-HISTORY:], dense, label)
            (train if count < len(own) - len(own) // 5 else held_out).append(sample)
            liked += [movie] * label
            total += rating.stars - LIKED
            recent += (rating.stars - LIKED - recent) / 4
    if len({sample.label for sample in held_out}) < 2:
        raise ValueError("too few ratings: the held-out ones need both a like and a dislike")
    return Dataset(train, held_out, len(by_user), len(row_of))


def collate(samples: list[Sample], device: torch.device) -> tuple[Tensor, Ids, Tensor]:
    """Dense features, ids and labels."""
    whole = partial(torch.tensor, dtype=torch.int64, device=device)
    users, movies, histories, dense, labels = zip(*samples, strict=True)
    offsets = whole([0, *map(len, histories[:-1])]).cumsum(0)
    ids: Ids = {
        "user": (whole(users),),
        "movie": (whole(movies),),
        "history": (whole([movie for history in histories for movie in history]), offsets),
    }
    return torch.tensor(dense, device=device), ids, whole(labels).float()
