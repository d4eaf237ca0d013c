from typing import Any

from fastml._typing import Array, Matrix

MAX_THREADS: int
FAR_NORM_IN_FLOAT32: float
ACTIVATIONS: dict[str, int]

def supported_instruction_sets() -> list[str]: ...
def use_instruction_set(name: str) -> bool: ...
def active_instruction_set() -> str: ...

FEATURES: dict[str, int]

def active_features() -> list[str]: ...
def disable_feature(name: str) -> None: ...

# Passes over a matrix.
def is_canonical(X: Matrix, n_threads: int = 1) -> bool: ...
def all_finite(values: Array, n_threads: int) -> bool: ...
def compress(X: Matrix, shift: Array, n_threads: int = 1) -> tuple[Array, Array, Array]:
    """The values, columns and offsets of X - shift."""

def copied(values: Array, n_threads: int) -> Array: ...
def looked_up(tables: Array, places: Array, n_threads: int) -> Array:
    """tables[:, places], where a place that is out of range takes the last column."""

def row_lengths(X: Matrix, n_threads: int) -> Array: ...
def squared_row_norms(X: Matrix, n_threads: int) -> Array: ...
def linear_scores(X: Matrix, coef: Array, intercepts: Array, n_threads: int) -> Array: ...
def linear_labels(
    X: Matrix, coef: Array, intercepts: Array, classes: Array, n_threads: int
) -> Array | None:
    """Each row's class, or None if a score is not finite."""

def combine_rows(X: Matrix, factors: Array, n_threads: int) -> Array:
    """factors @ X."""

def column_moments(
    X: Matrix, weights: Array | None, total: float, shift: Array, n_threads: int
) -> Array: ...

# From the values of pairs of classes to classes.
def place_coefficients(
    values: Array, lines: Array, rows: Array, sign: float, coef: Array, is_used: Array
) -> None: ...
def best_classes(scores: Array, classes: Array, threshold: float, n_threads: int) -> Array: ...
def vote(
    values: Array, n_classes: int, errors: Array | None = None, n_threads: int = 1
) -> tuple[Array, Array]:
    """The 'ovr' scores and the labels, which are -1 where `errors` leave them in doubt."""

def couple(
    values: Array,
    n_classes: int,
    slopes: Array,
    offsets: Array,
    n_threads: int,
    as_libsvm: bool = False,
) -> Array: ...
def fit_sigmoid(values: Array, signed_weights: Array) -> tuple[float, float]: ...

class Solver:
    def advance(self, seconds: float) -> bool:
        """Works for about that long, and returns whether every problem has ended."""
    def progress(self) -> tuple[int, int, int, float, float]:
        """The problems ended, all the problems, their iterations and the largest distance."""
    def stop(self) -> None:
        """Makes the problems under way write their outputs."""

def float32_lanes() -> int: ...

class KernelRows:
    norms: Array
    largest_norm: float
    is_quantised: bool
    def __init__(
        self,
        X: Matrix,
        form: tuple[str, str, float, float, int],
        shift: Array | None,
        as_sparse: bool,
        may_quantise: bool,
        n_threads: int,
    ) -> None: ...
    def kernel_matrix(self, targets: Array, sources: Array, n_threads: int) -> Array: ...

MAX_BOX_COLUMNS: int
TREE_NODE: Any

def find_cells(X: Matrix, tree: Array, n_threads: int) -> Array: ...
def bound_cells(points: KernelRows, rows: Array, starts: Array, n_threads: int) -> Array: ...

class Predictor:
    def __init__(
        self,
        vectors: KernelRows,
        rows: Array,
        n_support: Array,
        coef: Array,
        dtype: Any,
        n_threads: int,
        cells: Array | None = None,
    ) -> None: ...
    def pair_values(
        self,
        targets: KernelRows,
        intercepts: Array,
        n_threads: int,
        slice_seconds: float = ...,
        reach: float = ...,
    ) -> Array:
        """Ctrl-C acts between slices."""

MAX_FOLDS: int

def feasible(wanted: Array, lower: Array, upper: Array, starts: Array, totals: Array) -> Array: ...
def dual_sums(
    starts: Array,
    targets: Array,
    costs: Array,
    coef: Array,
    scores: Array,
    intercepts: Array,
    margins: Array,
    fixed_margin: float,
    is_tube: bool,
) -> tuple[Array, Array, Array]:
    """Each problem's dual objective, gap and squared norm."""

class Smo(Solver):
    def __init__(
        self,
        kernel_rows: KernelRows,
        starts: Array,
        rows: Array,
        n_folds: int,
        *,
        signs: Array,
        linear: Array,
        lower: Array,
        upper: Array,
        beta: Array,
        known: Array,
        scores: Array,
        tols: Array,
        noise: Array,
        n_iter: Array,
        rounding_error: float,
        typical_norm: float,
        kernel_bound: float,
        cache_bytes: int,
        max_iter: int,
        shrinking: bool,
        groups_by_sign: bool,
        cells: tuple[Array, Array, Array] | None,
        n_threads: int,
    ) -> None: ...
    def results(self) -> tuple[Array, Array, Array, Array, Array, Array]:
        """Status, iterations, KKT violation, the scores' error, and each group's multiplier."""

class Linear(Solver):
    def __init__(
        self,
        X: Matrix,
        row_lengths: Array,
        starts: Array,
        rows: Array | None,
        method: str,
        *,
        targets: Array,
        costs: Array,
        weights: Array,
        coef: Array,
        scores: Array | None,
        tol: float,
        score_units: Array,
        max_iters: Array,
        classifies: bool,
        squared: bool,
        l1: bool,
        epsilon: float,
        n_classes: int,
        fit_intercept: bool,
        intercept_penalty: float,
        transposed: Matrix | None,
        seed: int,
        n_threads: int,
        n_cores: int,
    ) -> None:
        """Writes to `weights`, whose last column is the intercept, to `coef` and to `scores`."""
    def results(self) -> tuple[Array, Array, Array, Array, Array]:
        """Status, iterations, distance, objective, relative gap."""

class RemoteNewton:
    """Newton's method under the L2 penalty, which pauses for each pass over rows elsewhere."""
    def __init__(
        self,
        weights: Array,
        *,
        n_rows: int,
        tol: float,
        max_iter: int,
        squared: bool,
        fit_intercept: bool,
        intercept_penalty: float,
        factorises: bool,
        n_threads: int,
    ) -> None:
        """Starts from `weights`, whose last entry is the intercept, and writes to them."""
    def step(self) -> int:
        """Does a bounded piece of work, or none while a request waits. Returns the status."""
    def request(self) -> tuple[Any, ...] | None:
        """The name and the arguments of the pass that it waits for."""
    def answer(self, sums: dict[str, Any]) -> None:
        """That pass's sums over all the rows: scalars by their names in C, and any `array`.

        Derivatives come with their `step`, which may be any within the search's bracket.
        """
    def figures(self) -> tuple[int, float, float]:
        """Iterations, objective and relative gap, as of the last refresh or move."""

def open_block(
    X: Matrix,
    *,
    targets: Array,
    costs: Array,
    coef: Array,
    classifies: bool,
    squared: bool,
    epsilon: float,
) -> tuple[dict[str, Any], dict[str, float]]:
    """A `Block`'s state at zero weights and the dual coefficients `coef`; its `fm_row_totals`."""

class Block:
    """Rows that return the sums of Newton's method; `csrc/linear/block.h` has the formulas.

    Weights and directions end with the intercept's entry, and Z is X with a column of ones.
    """

    #: Plain arrays and numbers. A method replaces it, and writes to no earlier state.
    state: dict[str, Any]
    def __init__(self, X: Matrix, state: dict[str, Any]) -> None:
        """X must be that of `open_block`."""
    def set_weights(self, weights: Array) -> None: ...
    def dual_weights(self) -> Array:
        """X' coef."""
    def sum_losses(self) -> dict[str, float]:
        """The fields of `fm_loss_sums`."""
    def smooth(self, inverse_sigma: float, max_curvature: float = ...) -> tuple[Array, float]:
        """Opens a round. Returns the change of the dual weights, and the sum of `coef`."""
    def set_direction(self, direction: Array) -> None: ...
    def derivatives(self, step: float) -> dict[str, float]:
        """The smoothed loss's `slope` and `curvature`, that far along the direction."""
    def move(self, step: float) -> Array:
        """Returns the change of the dual weights."""
    def list_free(self, only_switched: bool = False) -> dict[str, int]:
        """Sets the factors H of the sums below. Counts `n_free` and `n_switched`."""
    def gram(self) -> Array:
        """Z' H Z: with `only_switched`, the change of the free rows' Gram matrix."""
    def diagonal(self) -> Array: ...
    def hessian_product(self, vector: Array) -> Array: ...

def weigh_nonzeros(X: Array, weights: Array, columns: Array, n_threads: int) -> Array:
    """The weight of the rows that are not zero, in each of these columns."""

def network_outputs(
    weights: list[Array], biases: list[Array], activation: str, loss: str, X: Matrix, n_threads: int
) -> tuple[Array, bool]: ...

class Network:
    sizes: tuple[int, ...]
    dtype: Any
    def __init__(
        self,
        sizes: tuple[int, ...],
        dtype: Any,
        activation: str,
        loss: str,
        huber_delta: float,
        batch_size: int,
        sparse: bool,
        n_threads: int,
        is_bfloat16: bool = False,
    ) -> None: ...
    def write(self, vector: str, weights: list[Array], biases: list[Array]) -> None: ...
    def read(self, vector: str) -> tuple[list[Array], list[Array]]: ...

class Epoch(Solver):
    def __init__(
        self,
        network: Network,
        X: Matrix,
        n_threads: int,
        *,
        targets: Array | None = None,
        weights: Array | None = None,
        order: Array | None = None,
        outputs: Array | None = None,
        step: tuple[str, float, float, float, float] | None = None,
        batch_size: int = ...,
        alpha: float = 0,
        dropout: float = 0,
        shuffle: bool = False,
        seed: int = 0,
        n_steps: int = 0,
        column_units: Array | None = None,
        target_scales: Array | None = None,
        output_losses: Array | None = None,
    ) -> None:
        """`step` is the optimiser, its rate, its two momenta and its epsilon."""
    def result(self) -> tuple[str, float, float, int, int]:
        """Status, the data's loss and the penalty (each times the rows), rows, Adam's steps."""

class Online(Solver):
    def __init__(
        self,
        examples: Any,
        current: Array,
        result: Array,
        *,
        loss: tuple[str, float, float, float, bool],
        rate: float,
        fit_intercept: bool,
        shuffle: bool,
        seed: int,
        max_iter: int,
        patience: int,
        tol: float | None,
        n_threads: int,
        loss_scales: Array | None = ...,
        judged: Any = None,
        batch_size: int = 1,
        clock: float = 1,
        power: float = 0,
        l2: float = 0,
        l1: float = 0,
        l1_on_zeros: bool = False,
        averaging: str | None = None,
        sums: Array | None = None,
        n_averaged: float = 0,
        n_unaveraged: int = 0,
        tracks_objective: bool = False,
        slows_down: bool = False,
        records_updates: bool = False,
        is_unwatched: bool = False,
        class_weights: Array | None = None,
        keeps_best: bool = False,
        records_path: bool = False,
        divergence: float = ...,
        intercept_step: float = 1,
        ends_well: bool = False,
    ) -> None: ...
    @staticmethod
    def density(X: Matrix) -> float: ...
    def results(self) -> tuple[list[str], list[Array], list[Array], tuple[float, float, float]]: ...

def stored_columns(X: Matrix) -> tuple[Array, Array]: ...
def move_columns(
    kept: Any, n_calls: int, columns: Array, weights: Array, sums: Array | None, writes: bool
) -> None: ...
