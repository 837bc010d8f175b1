"""The table of straggler models. Those that need scikit-learn import it only when they are built."""

from collections.abc import Callable
from dataclasses import dataclass

from jobcast.core.errors import UsageError
from jobcast.stragglers.predictors.base import FinishedJob, Predictor
from jobcast.stragglers.predictors.default import DefaultPredictor
from jobcast.stragglers.predictors.rules import LateByMedian, SparkRule, Timeout
from jobcast.stragglers.settings import DEFAULT_LEARNER, DEFAULT_MODEL, MonitorSettings

Builder = Callable[[MonitorSettings, FinishedJob | None], Predictor]
TIMEOUT_SHARE = 0.75


@dataclass(frozen=True)
class StragglerModel:
    build: Builder
    needs_hindsight: bool = False


def _online(method: str, *, updates: bool = True) -> StragglerModel:
    def build(settings: MonitorSettings, _: FinishedJob | None) -> Predictor:
        from jobcast.stragglers.predictors import paper

        return paper.OnlinePredictor(settings, getattr(paper, method), updates=updates)

    return StragglerModel(build)


def _offline(method: str, folds: int = 1, trained_on: int = 1) -> StragglerModel:
    def build(settings: MonitorSettings, finished: FinishedJob | None) -> Predictor:
        from jobcast.stragglers.predictors import offline, paper

        assert finished is not None
        return offline.OfflinePredictor(settings, finished, getattr(paper, method), folds, trained_on)

    return StragglerModel(build, needs_hindsight=True)


def _wrangler(settings: MonitorSettings, finished: FinishedJob | None) -> Predictor:
    from jobcast.stragglers.predictors.offline import Wrangler

    assert finished is not None
    return Wrangler(settings, finished)


MODELS = {
    DEFAULT_MODEL: StragglerModel(lambda settings, _: DefaultPredictor(settings)),
    "agatha": _online("agatha"),
    "agatha-no-updates": _online("agatha", updates=False),
    "correlation": _online("correlation"),
    "logreg": _online("logreg"),
    "nurd": _online("nurd"),
    "spark3": StragglerModel(lambda *_: SparkRule(quantile=0.75, multiplier=1.5)),
    "spark4": StragglerModel(lambda *_: SparkRule(quantile=0.9, multiplier=3.0)),
    "clock": StragglerModel(lambda settings, _: LateByMedian(settings)),
    "timeout": StragglerModel(lambda *_: Timeout(TIMEOUT_SHARE)),
    "wrangler": StragglerModel(_wrangler, needs_hindsight=True),
    "oversample-1/6": _offline("correlation", folds=6, trained_on=1),
    "oversample-2/3": _offline("correlation", folds=3, trained_on=2),
    "correlation-oracle": _offline("correlation"),
    "causal-oracle": _offline("agatha"),
}


def find_model(settings: MonitorSettings) -> StragglerModel:
    if settings.model not in MODELS:
        raise UsageError(f"there is no straggler model {settings.model!r}; choose from {', '.join(MODELS)}")
    if settings.learner != DEFAULT_LEARNER:
        from jobcast.stragglers.predictors.learners import REGRESSORS

        if settings.learner not in REGRESSORS:
            raise UsageError(f"there is no learner {settings.learner!r}; choose from {', '.join(REGRESSORS)}")
    return MODELS[settings.model]
