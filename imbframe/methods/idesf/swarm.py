"""Simplified particle swarm optimisation over subsets of features: positions, but no velocities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints

Fitness = Callable[[Bools], Floats]  # masks (subsets, features) to a score each, at most 1


class Found(NamedTuple):
    """The best subset, its fitness, and how often the swarm was scored: once, then once a move."""

    features: Ints
    fitness: float
    rounds: int


@dataclass(frozen=True)
class Swarm:
    """The settings of a search: the paper's M, T, δ, w, c1 and c2, and when to give up."""

    n_particles: int
    max_iter: int
    threshold: float
    inertia: float
    cognitive: float
    social: float
    patience: int | None = None

    def search(self, fitness: Fitness, features: Ints, rng: np.random.Generator) -> Found:
        """Move until a subset of the `features` has fitness 1, or rounds or patience run out.

        If no subset could be scored, all features are kept and the fitness is NaN.
        """
        known = {np.zeros(len(features), dtype=bool).tobytes(): -np.inf}
        positions = rng.random((self.n_particles, len(features)))
        own_best, own_score = positions.copy(), _score(self.decode(positions), fitness, known)
        best, best_score = positions[own_score.argmax()], own_score.max()
        rounds = improved = 1
        while rounds <= self.max_iter and best_score < 1 and rounds - improved != self.patience:
            rounds += 1
            positions = self.move(positions, own_best, best, rng)
            scores = _score(self.decode(positions), fitness, known)
            better = scores > own_score
            own_best[better], own_score[better] = positions[better], scores[better]
            if scores.max() > best_score:
                best, best_score, improved = positions[scores.argmax()], scores.max(), rounds
        if best_score == -np.inf:
            return keep_all(features)
        return Found(features[self.decode(best)], float(best_score), rounds)

    def decode(self, positions: Floats) -> Bools:
        """The paper's formula 1: a feature is on where its coordinate exceeds the threshold."""
        return positions > self.threshold

    def move(
        self, positions: Floats, own_best: Floats, best: Floats, rng: np.random.Generator
    ) -> Floats:
        """The paper's formula 2, with random factors drawn for each coordinate."""
        r1, r2 = rng.random((2, *positions.shape))
        moved: Floats = (
            self.inertia * positions
            + self.cognitive * r1 * (own_best - positions)
            + self.social * r2 * (best - positions)
        )
        return moved.clip(-1e100, 1e100)  # strong pulls overshoot further each round


def keep_all(features: Ints) -> Found:
    """The result where there is nothing to tell subsets apart by."""
    return Found(features, np.nan, 0)


def _score(masks: Bools, fitness: Fitness, known: dict[bytes, float]) -> Floats:
    """The fitness of each mask. Particles often repeat one, so each is evaluated only once."""
    keys = [mask.tobytes() for mask in masks]
    new = {key: particle for particle, key in enumerate(keys) if key not in known}
    if new:
        known.update(zip(new, fitness(masks[list(new.values())]).tolist(), strict=True))
    return np.array([known[key] for key in keys])
