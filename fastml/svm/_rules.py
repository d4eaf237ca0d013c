"""The parameters of the support vector machines."""

from math import inf

from fastml._parameters import (
    BOOLEAN,
    CALLABLE,
    CLASS_WEIGHT,
    COMMON,
    FINITE,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    RANDOM_STATE,
    integer,
    number,
    one_of,
)
from fastml._solvers.kernels import KERNELS

KERNEL_RULES = COMMON | {
    "C": number("(]", 0, inf).means("The cost of each unit of slack. Larger fits more closely."),
    "nu": number("(]", 0, 1).means(
        "At most this share of the rows are margin errors, and at least this share support vectors."
    ),
    "epsilon": NON_NEGATIVE.means("Errors up to this size cost nothing."),
    "kernel": (one_of(*KERNELS) | CALLABLE).means(
        "A callable is given two sets of samples and returns the matrix of their kernel values."
    ),
    "degree": integer(0, 2**31 - 1).means("Of the 'poly' kernel."),
    "gamma": (one_of("scale", "auto") | NON_NEGATIVE).means(
        "The kernel's coefficient. 'scale' is 1 / (n_features * X.var()), with the sample weights; "
        "'auto' is 1 / n_features."
    ),
    "coef0": FINITE.means("The constant in the 'poly' and 'sigmoid' kernels."),
    "tol": POSITIVE.means(
        "The largest violation of the optimality conditions that may remain. Where the targets or "
        "the scores are smaller than 1, it shrinks with them."
    ),
    "shrinking": BOOLEAN.means("Set rows aside while they are settled. It changes only the speed."),
    "cache_size": POSITIVE.means("Megabytes for kernel values that are costly to compute again."),
    "max_iter": integer(-1).means("The most iterations for each problem; -1 sets no limit."),
    "warm_start": BOOLEAN.means("Start from the last solution, if X has as many rows."),
    "precision": one_of("auto", "float32", "float64").means(
        "The type that the solver starts in. 'auto' takes float32 where an error bound allows it. "
        "The solution is always verified, and if need be finished, in float64."
    ),
    "probability": (BOOLEAN | one_of("deprecated")).means(
        "Calibrate `predict_proba` on inner folds. It changes no label. 'deprecated' means False."
    ),
    "class_weight": CLASS_WEIGHT,
    "decision_function_shape": one_of("ovr", "ovo").means(
        "A score for each class, or for each pair."
    ),
    "break_ties": BOOLEAN.means(
        "`predict` always breaks ties by the 'ovr' scores. True only refuses the shape 'ovo'."
    ),
    "random_state": RANDOM_STATE.means("Seeds the folds of `probability`."),
}

LINEAR_RULES = COMMON | {
    "C": POSITIVE.means(KERNEL_RULES["C"].meaning),
    "tol": POSITIVE.means("The relative duality gap at which the fit ends."),
    "dual": (one_of("auto") | BOOLEAN).means(
        "True starts with coordinate descent on the dual, and False with Newton's method; 'auto' "
        "chooses by the shape of X. All end at the same optimum."
    ),
    "fit_intercept": BOOLEAN.means("Learn an intercept."),
    "intercept_scaling": (NONE | POSITIVE).means(
        "None leaves the intercept free. A number gives the homogeneous form: the intercept is the "
        "weight, penalised as any other, of one more feature with this value."
    ),
    "max_iter": integer(0).means("The most Newton steps and passes of descent, for each problem."),
    "random_state": RANDOM_STATE.means(
        "Seeds the order of coordinate descent, and any inner folds. None is a fixed seed."
    ),
    "warm_start": BOOLEAN.means(
        "Start from the last solution. The model then keeps a value for each row."
    ),
}
