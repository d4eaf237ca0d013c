"""Every choice among the solvers, and the thresholds behind it. bench/thresholds.py times them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml._solvers.hard_margin import ActiveSetSolver, ExactPenalty
from fastml._solvers.interior_point import InteriorPoint
from fastml._solvers.linear import LinearSolver
from fastml._solvers.low_rank import LowRank
from fastml._solvers.problems import Loss, Objective, Problems, Solutions, Solver
from fastml._solvers.rows import MAX_DENSIFIED_VALUES, MIN_SPARSE_VALUES, Rows
from fastml._solvers.skipping import SkippingSmo
from fastml._solvers.smo import Smo, SmoTrial
from fastml._statistics import sample_rows, stored_per_row
from fastml._typing import Array, Matrix

NO_LIMIT = 2**62

#: A problem of fewer rows is over before float32 has repaid its verification.
MIN_FLOAT32_ROWS = 200
#: This many pairs, of at most that many rows, would compute the values within a class over and
#: over. If rows are also this long, one table of all the values is cheaper.
TABLE_PAIRS, TABLE_PAIR_ROWS, TABLE_ROW_SIZE = 3, 600, 96
#: So it is for any problem on up to this many such rows, and for a regression on up to that many,
#: since this table also serves the solves that tighten the first.
TABLE_ROWS, TABLE_REGRESSION_ROWS = 350, 800
#: From this many rows on, skipping repays finding the cells, and from that many a start from local
#: solutions repays computing its scores.
MIN_SKIPPING_ROWS, MIN_LOCAL_START_ROWS = 10_000, 100_000
#: SMO is crawling after this many iterations, and that many more for each row. By then it has cost
#: about as much as a search for a factor of low rank.
CRAWLING_ITERATIONS, CRAWLING_ITERATIONS_PER_ROW = 200_000, 100

#: Cholesky's method takes a tenth of a second on this many columns, and cannot be interrupted.
MAX_FACTORISED_COLUMNS = 2500
#: Up to this many columns it is cheap however few the rows.
FEW_COLUMNS = 200
#: Beyond that, a factorisation may cost as much as this many passes over the rows.
PASSES_PER_FACTORISATION = 100
#: Coordinate descent gets a trial of this many passes, and that many more if its gap is promising.
TRIAL_PASSES, FURTHER_PASSES, PROMISING_GAP = 20, 130, 0.3
#: A class of at most this share has few support vectors, which coordinate descent soon finds. On
#: more than a few dense columns, and up to this many rows for each, it goes ahead of Newton's
#: method for a pass to every so many columns, and spares that its dearest steps.
SMALL_CLASS_SHARE, DESCENT_ROWS_PER_COLUMN, COLUMNS_PER_PASS = 0.2, 32, 48
#: It does so on more rows for this many classes, which share their trips to memory, if the columns'
#: variances sum to at most that, as those of embeddings do. Longer rows need too many passes.
MANY_SHARING, MAX_TEAM_VARIANCE = 5, 10
#: After this many Newton steps, or passes of Crammer and Singer's descent, the central path is the
#: shorter way.
NEWTON_STEPS, JOINT_PASSES = 300, 200

#: SMO gets a trial on the linear kernel for many problems of up to this many rows each.
FEW_ROWS = 120
#: It also gets one on up to this many rows, if they hold this many values, and at least this
#: share of their number: the other solvers work among the columns.
MAX_LONG_ROWS, LONG_ROW_SIZE, LONG_ROW_SHARE = 4096, 50, 1 / 3
#: On rows this long a brief trial pays, since classes far apart need few support vectors.
BRIEF_ROW_SIZE, BRIEF_ITERATIONS = 200, 600
#: A trial allows for each row several times what a well-conditioned problem needs, and up to the
#: second number for many or long rows, where the other methods are dear.
TRIAL_ITERATIONS_PER_ROW = (60, 200)
#: For a hard margin SMO beats the active set, which costs the cube of the support vectors. But it
#: cannot show that classes overlap, as linear ones mostly do on more rows than this and than this
#: many for each column.
TALL_ROWS, TALL_ROWS_PER_COLUMN = 6000, 10
#: A linear hard margin has about a support vector for each column, so its trial ends after this
#: many iterations for each, and for ten more.
HARD_ITERATIONS_PER_COLUMN = 300


class Options(NamedTuple):
    """What a user may ask of the solvers."""

    max_iter: int = NO_LIMIT
    precision: str = "float64"
    cache_bytes: int = 200 << 20
    shrinking: bool = True
    dual: bool | str = "auto"
    seed: int = 0
    #: The problems that each have all the rows, as those of one class against the rest do.
    n_sharing: int = 1


def _suits_newton(X: Matrix, objective: Objective) -> bool:
    n_rows, n_columns = X.shape
    is_small_and_sparse = not isinstance(X, np.ndarray) and n_rows * n_columns < MIN_SPARSE_VALUES
    is_cheap = n_columns <= FEW_COLUMNS and not is_small_and_sparse
    is_narrow = n_columns**3 < PASSES_PER_FACTORISATION * n_rows * stored_per_row(X)
    is_smooth_and_tall = objective.is_squared and not objective.is_l1 and n_rows >= 2 * n_columns
    return is_cheap or (n_columns <= MAX_FACTORISED_COLUMNS and is_narrow) or is_smooth_and_tall


def _suits_teams(X: Array, options: Options) -> bool:
    if options.n_sharing < MANY_SHARING or X.size > MAX_DENSIFIED_VALUES:  # it may centre a copy
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(sample_rows(X).var(0).sum() <= MAX_TEAM_VARIANCE)


def starts_with_descent(X: Matrix, objective: Objective, options: Options) -> bool:
    """For a linear problem on rows of this shape."""
    n_rows, n_columns = X.shape
    can_factorise = n_columns <= MAX_FACTORISED_COLUMNS
    if objective.is_hard or objective.nu is not None:
        return False
    if objective.loss is Loss.CRAMMER_SINGER or (objective.is_l1 and not can_factorise):
        return True
    if options.dual != "auto" and not objective.is_l1:
        return bool(options.dual)
    is_long = isinstance(X, np.ndarray) and n_columns > FEW_COLUMNS
    is_short = n_rows <= DESCENT_ROWS_PER_COLUMN * n_columns
    is_plain = objective.loss is Loss.HINGE and not objective.is_l1
    if is_long and is_plain and can_factorise and (is_short or _suits_teams(X, options)):
        return True
    return not _suits_newton(X, objective)


def _suits_table(rows: Rows, problems: Problems) -> bool:
    has_small_pairs = (
        len(problems) >= TABLE_PAIRS * problems.n_folds and problems.largest_size <= TABLE_PAIR_ROWS
    )
    most_rows = TABLE_REGRESSION_ROWS if problems.objective.loss is Loss.TUBE else TABLE_ROWS
    return (has_small_pairs or rows.X.shape[0] <= most_rows) and rows.row_size >= TABLE_ROW_SIZE


def _smo(rows: Rows, problems: Problems, options: Options) -> Smo:
    n_rows = problems.largest_size
    is_small = options.precision == "auto" and n_rows < MIN_FLOAT32_ROWS
    precision = (
        "float64"
        if is_small or (rows.is_linear and problems.objective.nu is None)
        else options.precision
    )
    tabulates = _suits_table(rows, problems) and 8 * rows.X.shape[0] ** 2 <= options.cache_bytes
    return Smo(options.max_iter, options.cache_bytes, precision, options.shrinking, tabulates)


def _kernel_route(rows: Rows, problems: Problems, options: Options) -> list[Solver]:
    smo, n_rows = _smo(rows, problems, options), problems.largest_size
    skips = n_rows >= MIN_SKIPPING_ROWS and rows.can_skip
    last = SkippingSmo(smo) if skips else smo
    if options.max_iter < NO_LIMIT:
        return [last]
    patience = CRAWLING_ITERATIONS + CRAWLING_ITERATIONS_PER_ROW * n_rows
    first = replace(smo, max_iter=patience)
    starts_locally = problems.objective.nu is None and n_rows >= MIN_LOCAL_START_ROWS
    low_rank = LowRank(smo, patience // 10)
    return [SkippingSmo(first, starts_locally) if skips else first, low_rank, last]


def _trial(
    rows: Rows, problems: Problems, options: Options, aim: float, limit: float = np.inf
) -> SmoTrial:
    n_rows, (least, most) = problems.largest_size, TRIAL_ITERATIONS_PER_ROW
    per_row = min(max(least, n_rows / 10, rows.row_size / 3), most)
    smo = replace(_smo(rows, problems, options), aim=aim, precision="float64")
    return SmoTrial(smo, min(limit, per_row * n_rows))


def _hard_route(rows: Rows, problems: Problems, options: Options) -> list[Solver]:
    n_rows, n_columns = problems.largest_size, rows.X.shape[1]
    is_tall = rows.is_linear and n_rows > max(TALL_ROWS, TALL_ROWS_PER_COLUMN * n_columns)
    stages: list[Solver] = [ActiveSetSolver(options.max_iter)]
    if (
        problems.objective.intercept_scaling is None
        and options.max_iter == NO_LIMIT
        and not is_tall
    ):
        aim = min(0.01, 1e-8 / problems.tol)  # to rival the active set's exact answer
        limit = HARD_ITERATIONS_PER_COLUMN * (n_columns + 10) if rows.is_linear else np.inf
        stages.insert(0, _trial(rows, problems, options, aim, limit))
    if rows.is_linear:
        can_factorise = n_columns <= MAX_FACTORISED_COLUMNS
        soft = (
            InteriorPoint(options.max_iter)
            if can_factorise
            else LinearSolver("conjugate", options.max_iter)
        )
        stages.append(ExactPenalty(soft))
    return stages


def _linear_trial(rows: Rows, problems: Problems, options: Options) -> list[Solver]:
    """SMO aims at a tenth of the tolerance, so that the duality gap is mostly within it too."""
    n_rows, row_size = problems.largest_size, stored_per_row(rows.X)
    if not problems.objective.shows_dual or options.max_iter < NO_LIMIT or n_rows > MAX_LONG_ROWS:
        return []
    is_long = row_size >= max(LONG_ROW_SIZE, LONG_ROW_SHARE * n_rows)
    if is_long or (n_rows <= FEW_ROWS and len(problems) > 1):
        return [_trial(rows, problems, options, 0.1)]
    if row_size >= BRIEF_ROW_SIZE and problems.objective.loss is Loss.HINGE:
        return [_trial(rows, problems, options, 0.1, BRIEF_ITERATIONS)]
    return []


def _have_a_small_class(problems: Problems, _: Solutions) -> Array:
    balance = problems.sums(problems.costs * problems.targets) / problems.sums(problems.costs)
    return np.abs(balance) >= 1 - 2 * SMALL_CLASS_SHARE


def _are_promising(_: Problems, start: Solutions) -> Array:
    return ~(start.gap > PROMISING_GAP * start.primal)


def _linear_route(rows: Rows, problems: Problems, options: Options) -> list[Solver]:
    objective, max_iter = problems.objective, options.max_iter
    n_unknowns = rows.X.shape[1] * objective.n_units
    can_factorise = n_unknowns <= MAX_FACTORISED_COLUMNS
    descent = LinearSolver("descent", max_iter, seed=options.seed)
    if objective.loss is Loss.CRAMMER_SINGER and can_factorise:
        first = replace(descent, n_iterations=max(JOINT_PASSES, min(n_unknowns, max_iter - 100)))
        return [first, InteriorPoint(max_iter), descent]
    if objective.loss is Loss.CRAMMER_SINGER or (objective.is_l1 and not can_factorise):
        return [descent]
    stages = _linear_trial(rows, problems, options)
    if rows.descends and options.dual == "auto" and _suits_newton(rows.X, objective):
        n_passes = 1 + rows.X.shape[1] // COLUMNS_PER_PASS
        stages.append(replace(descent, n_iterations=n_passes, takes=_have_a_small_class))
    elif rows.descends:
        stages.append(replace(descent, n_iterations=TRIAL_PASSES))
        stages.append(replace(descent, n_iterations=FURTHER_PASSES, takes=_are_promising))
    if not can_factorise:
        return [*stages, LinearSolver("conjugate", max_iter)]
    newton = LinearSolver("cholesky", max_iter)
    return [
        *stages,
        LinearSolver("cholesky", max_iter, NEWTON_STEPS),
        InteriorPoint(max_iter),
        newton,
    ]


def route(rows: Rows, problems: Problems, options: Options) -> list[Solver]:
    """Each stage gets the problems that the last one left unsolved."""
    if problems.objective.is_hard:
        return _hard_route(rows, problems, options)
    if rows.is_linear and problems.objective.nu is None:
        return _linear_route(rows, problems, options)
    if (
        rows.is_linear
        and rows.X.shape[1] <= MAX_FACTORISED_COLUMNS
        and options.max_iter == NO_LIMIT
    ):
        return [_trial(rows, problems, options, 1), InteriorPoint(NO_LIMIT)]
    return _kernel_route(rows, problems, options)
