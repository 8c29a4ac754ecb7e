"""The two regressions behind a score. Their weights leave here as whole numbers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flash_eval_pipeline.scorers.cascade.features import UNIT
from flash_eval_pipeline.scorers.cascade.ranking import WordWeights

_FOLDS = 5
_MOST_WORDS = 4000
_STRENGTH = 0.3  # the inverse of the penalty: a few dozen flags cannot carry free weights
_PRECISION = 10_000


def word_regression(
    bags: Sequence[set[int]], targets: NDArray[np.float64], groups: Sequence[str], penalty: float
) -> tuple[WordWeights, list[list[int]]]:
    """Ridge regression from words to each column of `targets`, and each row's prediction without its own group."""
    from scipy.sparse import csr_matrix
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GroupKFold, cross_val_predict
    from sklearn.preprocessing import MultiLabelBinarizer, normalize

    means = targets.mean(axis=0) if len(bags) else np.zeros(targets.shape[1])
    # A word of one text alone could be somebody's name, and a word of every text is the prompt's.
    counts = Counter(
        word for _, word in {(group, word) for group, bag in zip(groups, bags, strict=True) for word in bag}
    )
    everywhere = set.intersection(*bags) if bags else set()
    shared = [word for word, count in counts.items() if count > 1 and word not in everywhere]
    known = sorted(sorted(shared, key=lambda word: (-counts[word], word))[:_MOST_WORDS])
    if not (known and targets.size and len(set(groups)) >= _FOLDS):
        return WordWeights(means=_whole(means), weights={}), [_whole(means)] * len(bags)
    vocabulary = set(known)
    present = MultiLabelBinarizer(classes=known, sparse_output=True).fit_transform(bag & vocabulary for bag in bags)
    matrix, centred = normalize(csr_matrix(present, dtype=float)), targets - means
    model = Ridge(alpha=penalty, fit_intercept=False, solver="cholesky")
    held_out = cross_val_predict(model, matrix, centred, groups=groups, cv=GroupKFold(_FOLDS)).reshape(targets.shape)
    columns = model.fit(matrix, centred).coef_.reshape(-1, len(known)).T
    weights = {word: _whole(column) for word, column in zip(known, columns, strict=True)}
    return WordWeights(means=_whole(means), weights=weights), [_whole(row + means) for row in held_out]


def logistic(
    rows: NDArray[np.float64], flagged: Sequence[bool], switches: int
) -> tuple[list[int], NDArray[np.float64]]:
    """Weights that are higher for safer rows, and each row's chance of a flag. The last columns are 0 or 1."""
    from sklearn.linear_model import LogisticRegression

    if len(set(flagged)) < 2:
        return [], np.full(len(flagged), float(any(flagged)))
    spread = rows.std(axis=0)
    # A rare switch keeps its scale, so that the penalty holds it near zero.
    spread[(spread < 1e-9) | (np.arange(len(spread)) >= len(spread) - switches)] = 1
    standard = (rows - rows.mean(axis=0)) / spread
    model = LogisticRegression(C=_STRENGTH, max_iter=1000).fit(standard, flagged)
    return [round(-_PRECISION * weight) for weight in model.coef_[0] / spread], model.predict_proba(standard)[:, 1]


def _whole(values: NDArray[np.float64]) -> list[int]:
    return [round(UNIT * value) for value in values.tolist()]
