"""How often each test rejects when nothing differs, and when something does.

    python -m benchmarks.null_simulation [--repeats 2000] [--output results/null_simulation]

A repeat draws 300 nodes of two classes, three encoders' features for them and ten random 60/20/20 splits, and
trains three learners on each. Under the null the encoders are exchangeable: no learner is better with one than
with another, and encoder and learner do not interact. Under the alternative the last encoder has a stronger
signal and uneven noise, from which the learners profit unequally.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from hetnb.core.files import write_text
from hetnb.report.table_files import to_csv, to_markdown
from hetnb.stats.evidence import bootstrap_scores
from hetnb.stats.interactions import effects
from hetnb.stats.significance import (
    ALPHA,
    anova_p,
    bootstrap_interval,
    corrected_f,
    corrected_t,
    sign_flip_p,
    t_test,
)

NODES, TRAIN, TEST, WIDTH, ENCODERS, SPLITS, SEEDS = 300, 180, 60, 10, 3, 10, 5
RATIO = TEST / TRAIN
LEARNERS = ("nearest centroid", "ridge", "nearest neighbour")
LABELS = np.arange(NODES) % 2


def draw_features(rng: np.random.Generator, alternative: bool) -> np.ndarray:
    """(encoders, nodes, width): Gaussian noise around two class means."""
    noise = rng.normal(size=(ENCODERS, NODES, WIDTH))
    signal = np.full((ENCODERS, 1, WIDTH), 0.2)
    if alternative:
        signal[-1] *= 1.25
        noise[-1] *= np.geomspace(0.4, 2, WIDTH)
    return (noise + signal * (2 * LABELS - 1)[:, None]).astype(np.float32)


def guess(features: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """(encoders, learners, fits, test nodes): guessed labels, for `train` and `test` of shape (fits, nodes)."""
    x, new, y = features[:, train], features[:, test], LABELS[train]
    centre = x.mean(axis=-2, keepdims=True)
    x, new = x - centre, new - centre
    transposed = x.swapaxes(-1, -2)
    negative, positive = (transposed @ (side / side.sum(axis=-1, keepdims=True))[..., None] for side in (1 - y, y))
    centroid = (new - (negative + positive).swapaxes(-1, -2) / 2) @ (positive - negative)
    weights = np.linalg.solve(transposed @ x + np.eye(WIDTH), transposed @ y[..., None])
    ridge = new @ weights + y.mean(axis=-1)[:, None, None] - 0.5
    nearest = (np.square(x).sum(axis=-1)[..., None, :] - 2 * new @ transposed).argmin(axis=-1)
    neighbour = np.take_along_axis(y[None], nearest, axis=-1)
    return np.stack([centroid[..., 0] > 0, ridge[..., 0] > 0, neighbour], axis=1)


def many_splits(rng: np.random.Generator, alternative: bool) -> np.ndarray:
    """(encoders, learners, splits): one study's accuracies."""
    order = rng.permuted(np.tile(np.arange(NODES), (SPLITS, 1)), axis=1)
    train, test = order[:, :TRAIN], order[:, -TEST:]
    return (guess(draw_features(rng, alternative), train, test) == LABELS[test]).mean(axis=-1)


def one_split(rng: np.random.Generator, alternative: bool) -> tuple[float, float]:
    """The p-values of seeds taken as splits and of the bootstrap. A seed picks 80% of the training nodes."""
    train = rng.permuted(np.tile(np.arange(TRAIN), (SEEDS, 1)), axis=1)[:, : TRAIN * 4 // 5]
    test = np.arange(NODES - TEST, NODES)
    cells = guess(draw_features(rng, alternative)[[0, -1]], train, np.tile(test, (SEEDS, 1)))[:, 1]
    first, last = (cells == LABELS[test]).mean(axis=-1)
    draws = bootstrap_scores(LABELS[test], list(cells), "accuracy", replicates=300) @ [-1, 1]
    return corrected_t(last - first, 0).p, t_test((last - first).mean(), draws.std(ddof=1), len(draws) - 1).p


def rejections(repeats: int, alternative: bool) -> Iterator[tuple[str, str, str, float, float]]:
    """For each question, learner and test: the mean difference and the share of repeats that rejected."""
    rng = np.random.default_rng([0, alternative])
    scores = np.array([many_splits(rng, alternative) for _ in range(repeats)])
    for index, learner in enumerate(LEARNERS):
        differences = scores[:, -1, index] - scores[:, 0, index]
        low, high = bootstrap_interval(differences, resamples=1000)
        rejected = {
            "paired t": corrected_t(differences, 0).p < ALPHA,
            "sign-flip": sign_flip_p(differences) < ALPHA,
            "bootstrap over splits": (low > 0) | (high < 0),
            "corrected t (default)": corrected_t(differences, RATIO).p < ALPHA,
        }
        for test, flags in rejected.items():
            yield "A against B, ten splits", learner, test, differences.mean(), flags.mean()
    contrasts = effects(scores)["interaction"]
    free = (ENCODERS - 1) * (len(LEARNERS) - 1)
    for test, p in {
        "ANOVA": anova_p(contrasts, free),
        "corrected F (default)": corrected_f(contrasts, RATIO).p,
    }.items():
        yield "Interaction, ten splits", "all three", test, np.nan, (p < ALPHA).mean()
    single = np.array([one_split(rng, alternative) for _ in range(repeats)])
    for test, p in zip(["seeds as splits", "bootstrap over nodes and seeds (default)"], single.T, strict=True):
        yield "A against B, one split", "ridge", test, np.nan, (p < ALPHA).mean()


def simulate(repeats: int) -> pd.DataFrame:
    """Each test's false-positive rate and power, in percent, with the true gain in points behind that power."""
    names = ["question", "learner", "test"]
    null, alternative = (
        pd.DataFrame(rejections(repeats, flag), columns=[*names, "gain", "rate"]).set_index(names)
        for flag in (False, True)
    )
    table = pd.DataFrame({"false_positives": null.rate, "power": alternative.rate, "gain": alternative.gain})
    return (100 * table).round(2).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=2000)
    parser.add_argument("--output", type=Path, help="a folder for rates.csv")
    arguments = parser.parse_args()
    table = simulate(arguments.repeats)
    print(to_markdown(table.astype(object).fillna("")), end="")
    if arguments.output:
        write_text(arguments.output / "rates.csv", to_csv(table.assign(repeats=arguments.repeats)))


if __name__ == "__main__":
    main()
