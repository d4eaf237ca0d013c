"""Decides who gets the weights, the groups and the other metadata of a call."""

import warnings
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    process_routing,
)

from fastml.svm._search.scoring import Scorer
from fastml.svm._search.steps import preprocessing

Arguments = dict[str, Any]


class Metadata(NamedTuple):
    """The keyword arguments of each consumer."""

    machine: Arguments
    splitter: Arguments
    #: For fitting the preprocessor, and for its `transform` of the rows that are scored.
    fit: Arguments
    transform: Arguments
    scorers: dict[str, Arguments]


def _mapping(**callees: str) -> MethodMapping:
    mapping = MethodMapping()
    for caller, callee in callees.items():
        mapping.add(caller=caller, callee=callee)
    return mapping


def router_for(
    search: Any, own: MetadataRequest, preprocessor: Any, scorers: dict[str, Scorer]
) -> MetadataRouter:
    """The search's `own` requests stand for its machine, its default folds and named scorers."""
    router = MetadataRouter(owner=search)
    router.add(splitter=search.cv, method_mapping=_mapping(fit="split"))
    if preprocessor is not None:
        pipeline = preprocessing(preprocessor)
        router.add(preprocessor=pipeline, method_mapping=_mapping(fit="fit"))
        if search.scoring is None:  # as a pipeline's own `score` does
            mapping = _mapping(fit="transform", score="transform")
            router.add(transformer=pipeline, method_mapping=mapping)
    for metric, scorer in scorers.items():
        if scorer.name is None:
            mapping = _mapping(fit="score", score="score")
            router.add(**{f"scorer_{metric}": scorer.function}, method_mapping=mapping)
    # What only passes through the search need not be requested by it too.
    for method, name in (("fit", "groups"), ("score", "sample_weight")):
        request = getattr(own, method)
        if request.requests.get(name) is None and router.consumes(method, [name]):
            request.add_request(param=name, alias=False)
    return router.add_self_request(own)


def route(
    search: Any, own: MetadataRequest, method: str, scorers: dict[str, Scorer], given: Arguments
) -> Metadata:
    """Shares out the arguments of `fit` or `score`."""
    given = {name: value for name, value in given.items() if value is not None}
    weights = {"sample_weight": given["sample_weight"]} if "sample_weight" in given else {}
    groups = {"groups": given.get("groups")}
    if not get_config()["enable_metadata_routing"]:
        fit = {name: given[name] for name in given.keys() - {"sample_weight", "groups"}}
        if unknown := [n for n in fit if method != "fit" or not _is_for_preprocessor(search, n)]:
            raise TypeError(
                f"{type(search).__name__}.{method} got unexpected arguments {sorted(unknown)}. "
                "Other metadata needs sklearn.set_config(enable_metadata_routing=True)."
            )
        for_scorers = {metric: _weights_for(each, weights) for metric, each in scorers.items()}
        return Metadata(weights, groups, fit, {}, for_scorers)

    routed = process_routing(search, method, **given)

    def arguments(consumer: str, callee: str) -> Arguments:
        return dict(routed.get(consumer, {}).get(callee, {}))

    is_declined = getattr(own, method).requests.get("sample_weight") is False
    return Metadata(
        {} if is_declined else weights,
        groups if search.cv is None else arguments("splitter", "split"),
        arguments("preprocessor", "fit"),
        arguments("transformer", "transform"),
        {
            metric: arguments(f"scorer_{metric}", "score")
            if scorer.name is None
            else _weights_for(scorer, {} if is_declined else weights)
            for metric, scorer in scorers.items()
        },
    )


def _is_for_preprocessor(search: Any, name: str) -> bool:
    return search.preprocessor is not None and name.startswith("preprocessor__")


def _weights_for(scorer: Scorer, weights: Arguments) -> Arguments:
    if weights and not scorer.takes_weights():
        warnings.warn(
            f"The scoring {scorer.name or scorer.function!r} does not support sample_weight, so "
            "its scores count every row alike.",
            stacklevel=2,
        )
        return {}
    return weights
