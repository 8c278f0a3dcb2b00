"""A trial: one model with one setting and seed, trained, selected on validation and evaluated on the test period."""

import hashlib
import json
import time
from dataclasses import dataclass, replace
from typing import Any, Self

from hvacf.config import Settings
from hvacf.config.models import ModelSettings
from hvacf.errors import HvacfError
from hvacf.study.embeddings import analyze_embeddings
from hvacf.study.results import TrialFailure, TrialOutcome, TrialResult
from hvacf.study.split import TemporalSplit
from hvacf.training.model_selection import ModelSelector


@dataclass(frozen=True)
class Trial:
    """With `analyzes_embeddings`, the result also holds the data of Figures 3 and 4."""

    model_settings: ModelSettings
    seed: int
    analyzes_embeddings: bool = False

    @property
    def key(self) -> str:
        """The stem of the file that stores the outcome. A study resumes by it, so its format must not change."""
        identity = json.dumps([self.model_settings.model_dump(exclude_none=True), self.seed], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        suffix = "-shown" if self.analyzes_embeddings else ""
        return f"{self.model_settings.name}-{digest}{suffix}"

    def override_settings(self, **overrides: Any) -> Self:
        """Return this trial with `overrides` validated and applied to its model settings."""
        values = self.model_settings.model_dump() | overrides
        return replace(self, model_settings=self.model_settings.model_validate(values))

    def evaluate_model(self, split: TemporalSplit, settings: Settings) -> TrialOutcome:
        """Train on `split` under `settings` and return the test metrics, or a TrialFailure if training diverges."""
        start_time = time.perf_counter()
        trial_settings = settings.model_copy(update={"model": self.model_settings, "seed": self.seed})
        try:
            selection = ModelSelector(trial_settings).select_epochs(split.validation)
        except HvacfError as error:
            return TrialFailure(reason=str(error))
        best_epoch_count = max(selection.scores, key=selection.scores.__getitem__)
        metrics = split.compute_test_metrics(selection.embedder)
        embeddings = analyze_embeddings(selection.embedder, split.train_dataset) if self.analyzes_embeddings else None
        return TrialResult(
            validation_score=selection.scores[best_epoch_count],
            epoch_count=best_epoch_count,
            auc=metrics["auc"],
            recall=metrics["recall"],
            ndcg=metrics["ndcg"],
            embeddings=embeddings,
            duration_seconds=round(time.perf_counter() - start_time, 1),
        )
