"""Implements simplified particle swarm optimisation, with no velocities, over feature subsets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints

Fitness = Callable[[Bools], Floats]  # scores each of the masks (subsets, features); 1 is best


class SearchResult(NamedTuple):
    """The best subset found, its fitness, and the number of times the swarm was evaluated."""

    features: Ints
    fitness: float
    rounds: int


@dataclass(frozen=True)
class Swarm:
    """A particle swarm search. Its fields are the paper's M, T, δ, w, c1 and c2, and `patience`."""

    n_particles: int
    max_iter: int
    threshold: float
    inertia: float
    cognitive: float
    social: float
    patience: int | None = None

    def search(self, fitness: Fitness, features: Ints, rng: np.random.Generator) -> SearchResult:
        """Find the fittest subset of `features`.

        The search stops at a fitness of 1, after `max_iter` moves, or after `patience` moves in a
        row without improvement. If no subset could be scored, all features are kept and the fitness
        is NaN.
        """
        cache = {np.zeros(len(features), dtype=bool).tobytes(): -np.inf}
        positions = rng.random((self.n_particles, len(features)))
        own_best, own_score = positions.copy(), _score(self.decode(positions), fitness, cache)
        best, best_score = positions[own_score.argmax()], own_score.max()
        rounds = improved = 1
        while rounds <= self.max_iter and best_score < 1 and rounds - improved != self.patience:
            rounds += 1
            positions = self.move(positions, own_best, best, rng)
            scores = _score(self.decode(positions), fitness, cache)
            better = scores > own_score
            own_best[better], own_score[better] = positions[better], scores[better]
            if scores.max() > best_score:
                best, best_score, improved = positions[scores.argmax()], scores.max(), rounds
        if best_score == -np.inf:
            return keep_all(features)
        return SearchResult(features[self.decode(best)], float(best_score), rounds)

    def decode(self, positions: Floats) -> Bools:
        """Turn positions into feature masks by the threshold (the paper's formula 1)."""
        return positions > self.threshold

    def move(
        self, positions: Floats, own_best: Floats, best: Floats, rng: np.random.Generator
    ) -> Floats:
        """Move the particles (the paper's formula 2), with random factors for each coordinate."""
        r1, r2 = rng.random((2, *positions.shape))
        moved: Floats = (
            self.inertia * positions
            + self.cognitive * r1 * (own_best - positions)
            + self.social * r2 * (best - positions)
        )
        return moved.clip(-1e100, 1e100)  # large coefficients make the positions diverge


def keep_all(features: Ints) -> SearchResult:
    """Return the result of a search that could not be run: all features, and a NaN fitness."""
    return SearchResult(features, np.nan, 0)


def _score(masks: Bools, fitness: Fitness, cache: dict[bytes, float]) -> Floats:
    """Return the fitness of each mask. Particles often repeat a mask, so results are cached."""
    keys = [mask.tobytes() for mask in masks]
    new = {key: particle for particle, key in enumerate(keys) if key not in cache}
    if new:
        cache.update(zip(new, fitness(masks[list(new.values())]).tolist(), strict=True))
    return np.array([cache[key] for key in keys])
