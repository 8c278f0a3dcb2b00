"""The trials of a study: a grid search for each model, then seeds at its best point, then HVACF's variants."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any

from hvacf.config import Settings
from hvacf.config.models import ModelSettings, PaperSettings, UntrainedSettings
from hvacf.errors import HvacfError
from hvacf.models.factory import MODEL_CLASSES
from hvacf.study.results import TrialOutcome, TrialResult
from hvacf.study.summary import CompletedVariant, SkippedVariant, StudySummary, Variant
from hvacf.study.trial import Trial

IMAGE_ABLATION = "attention without photos"
ABLATIONS: dict[str, dict[str, Any]] = {
    "complete": {},
    "Euclidean distance": {"distance": "euclidean"},
    "without the adjustment loss": {"gamma": 0},
    "without aggregation": {"aggregation": False},
    "without attention": {"attention": False},
    IMAGE_ABLATION: {"attention_without": ["photo"]},
    "attention without v": {"attention_without": ["v"]},
    "attention without p": {"attention_without": ["p"]},
    "eq. 4 as printed": {"exponential_map": "printed"},
}
REQUIRES_IMAGES = SkippedVariant("needs photos")
DIVERGED = SkippedVariant("diverged")

# Takes trials and a progress description, and returns each trial's outcome by `Trial.key`.
TrialRunner = Callable[[list[Trial], str], dict[str, TrialOutcome]]


@dataclass(frozen=True)
class SearchSpace:
    """The hyperparameter values and the number of seeds that a study tries."""

    learning_rates: tuple[float, ...]
    weight_decays: tuple[float, ...]
    seed_count: int
    epoch_schedule: dict[str, int]  # settings for the paper's models, whose number of epochs it does not give
    sweeps: dict[str, tuple[float, ...]]  # values of HVACF's settings, by name


FULL_SEARCH_SPACE = SearchSpace(
    learning_rates=(0.01, 0.001, 0.0001),
    weight_decays=(0.1, 0.01, 0.001),
    seed_count=3,
    # HVACF's AUC peaks after one epoch, on popularity alone, and drops before it rises higher.
    epoch_schedule={"min_epochs": 4, "max_epochs": 40, "validate_every": 3, "patience": 9},
    sweeps={"gamma": (0, 0.1, 0.25, 0.5, 1, 2), "curvature": (0.1, 0.5, 1, 2, 10, 100)},
)
QUICK_SEARCH_SPACE = SearchSpace(
    learning_rates=(0.01, 0.001),
    weight_decays=(0.1,),
    seed_count=1,
    epoch_schedule={},
    sweeps={"gamma": (0, 0.1, 0.5, 2), "curvature": (0.1, 1, 10, 100)},
)


@dataclass(frozen=True)
class TuningResult:
    """Every point of one model's grid with its outcome, and the point with the best validation score."""

    best_settings: ModelSettings
    grid_points: list[tuple[ModelSettings, TrialOutcome]]


@dataclass(frozen=True)
class StudyPlan:
    """Chooses the trials of a study, and leaves their execution to `run_trials`."""

    settings: Settings
    search_space: SearchSpace
    has_images: bool
    run_trials: TrialRunner

    def compare_models(self, model_names: Collection[str]) -> StudySummary:
        """Return the results of `model_names`, with HVACF's ablations, sweeps and embeddings if it is among them."""
        grids = {name: self._build_study_grid(name) for name in model_names if self._is_trainable(name)}
        outcomes = self.run_trials(list(chain.from_iterable(grids.values())), "grid")
        best_trials = {name: _select_best_trial(grid, outcomes) for name, grid in grids.items()}

        hvacf_trial = best_trials.get("hvacf")
        ablation_trials = self._build_ablations(hvacf_trial) if hvacf_trial else {}
        sweep_trials = self._build_sweeps(hvacf_trial) if hvacf_trial else {}
        variant_trials = [trial for trial in best_trials.values() if trial]
        variant_trials.extend(ablation_trials.values())
        for trials in sweep_trials.values():
            variant_trials.extend(trials.values())
        variants = self._run_seeds(variant_trials)

        models: dict[str, Variant] = dict.fromkeys(model_names, REQUIRES_IMAGES)
        for name, trial in best_trials.items():
            models[name] = variants[trial.key] if trial else DIVERGED
        if not hvacf_trial:
            return StudySummary(models)

        ablations: dict[str, Variant] = dict.fromkeys(ABLATIONS, REQUIRES_IMAGES)
        ablations |= {name: variants[trial.key] for name, trial in ablation_trials.items()}
        sweeps = {
            setting_name: {value: variants[trial.key] for value, trial in trials.items()}
            for setting_name, trials in sweep_trials.items()
        }
        (outcome,) = self.run_trials([replace(hvacf_trial, analyzes_embeddings=True)], "embeddings").values()
        embeddings = outcome.embeddings if isinstance(outcome, TrialResult) else None
        return StudySummary(models, ablations, sweeps, embeddings)

    def tune_model(self, model_name: str) -> TuningResult:
        """Return the grid search of the learning rate and weight decay of `model_name`."""
        if not self._is_trainable(model_name):
            raise HvacfError(f"{model_name} needs photos: run `hvacf features` first")
        grid = self._build_tuning_grid(self._build_base_trial(model_name))
        outcomes = self.run_trials(grid, "grid")
        best_trial = _select_best_trial(grid, outcomes)
        if not best_trial:
            raise HvacfError(f"{model_name} diverged at every point of the grid")
        return TuningResult(best_trial.model_settings, [(trial.model_settings, outcomes[trial.key]) for trial in grid])

    def _is_trainable(self, model_name: str) -> bool:
        return self.has_images or not MODEL_CLASSES[model_name].requires_images

    def _build_base_trial(self, model_name: str) -> Trial:
        """Return a trial with the configured model settings if they are of `model_name`, or else with its defaults."""
        model_settings = self.settings.model
        if model_settings.name != model_name:
            model_settings = Settings.model_validate({"model": {"name": model_name}}).model
        return Trial(model_settings, self.settings.seed)

    def _build_study_grid(self, model_name: str) -> list[Trial]:
        """Return the grid of `model_name` in a comparison, where only the paper's models are tuned."""
        base_trial = self._build_base_trial(model_name)
        if isinstance(base_trial.model_settings, PaperSettings):
            return self._build_tuning_grid(base_trial)
        return [base_trial]

    def _build_tuning_grid(self, base_trial: Trial) -> list[Trial]:
        """Return the paper's grid if `base_trial` is of one of its models, or else one as large around `base_trial`."""
        model_settings = base_trial.model_settings
        if isinstance(model_settings, UntrainedSettings):
            return [base_trial]
        learning_rates = self.search_space.learning_rates
        weight_decays = self.search_space.weight_decays
        if isinstance(model_settings, PaperSettings):
            overrides = self.search_space.epoch_schedule | model_settings.model_dump(exclude_unset=True)
            base_trial = base_trial.override_settings(**overrides)
        else:
            nearby_rates = tuple(round(model_settings.learning_rate * factor, 6) for factor in (1, 0.3, 3))
            base_decay = model_settings.weight_decay
            nearby_decays = (base_decay, base_decay / 3, 3 * base_decay) if base_decay else (0, 0.1, 1)
            learning_rates = nearby_rates[: len(learning_rates)]
            weight_decays = nearby_decays[: len(weight_decays)]
        return [
            base_trial.override_settings(learning_rate=learning_rate, weight_decay=weight_decay)
            for learning_rate, weight_decay in product(learning_rates, weight_decays)
        ]

    def _build_ablations(self, hvacf_trial: Trial) -> dict[str, Trial]:
        return {
            name: hvacf_trial.override_settings(**overrides)
            for name, overrides in ABLATIONS.items()
            if self.has_images or name != IMAGE_ABLATION
        }

    def _build_sweeps(self, hvacf_trial: Trial) -> dict[str, dict[float, Trial]]:
        return {
            setting_name: {value: hvacf_trial.override_settings(**{setting_name: value}) for value in values}
            for setting_name, values in self.search_space.sweeps.items()
        }

    def _run_seeds(self, trials: list[Trial]) -> dict[str, Variant]:
        """Run each of `trials` with consecutive seeds, and return the variants by `Trial.key`."""
        seed_offsets = range(self.search_space.seed_count)
        repeats = [[replace(trial, seed=trial.seed + offset) for offset in seed_offsets] for trial in trials]
        outcomes = self.run_trials(list(chain.from_iterable(repeats)), "seeds and variants")
        return {
            trial.key: _combine_outcomes(trial.model_settings, [outcomes[repeat.key] for repeat in trial_repeats])
            for trial, trial_repeats in zip(trials, repeats, strict=True)
        }


def _select_best_trial(grid: Iterable[Trial], outcomes: dict[str, TrialOutcome]) -> Trial | None:
    """Return the first trial of `grid` with the highest validation score, or None if all diverged."""
    scores = {key: outcome.validation_score for key, outcome in outcomes.items() if isinstance(outcome, TrialResult)}
    completed_trials = [trial for trial in grid if trial.key in scores]
    return max(completed_trials, key=lambda trial: scores[trial.key], default=None)


def _combine_outcomes(model_settings: ModelSettings, outcomes: list[TrialOutcome]) -> Variant:
    """Return the variant with one of `outcomes` per seed, or DIVERGED if any of them is a failure."""
    results = tuple(outcome for outcome in outcomes if isinstance(outcome, TrialResult))
    return CompletedVariant(model_settings, results) if len(results) == len(outcomes) else DIVERGED
