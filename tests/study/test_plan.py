from hvacf.config import load_settings
from hvacf.models.factory import MODEL_CLASSES
from hvacf.study.plan import FULL_SEARCH_SPACE, StudyPlan
from hvacf.study.results import TrialFailure, TrialResult
from hvacf.study.summary import SkippedVariant


def create_outcome(model_settings):
    """lfm diverges. Others validate best at a learning rate and weight decay of 0.001, where they test worst."""
    if model_settings.name == "lfm":
        return TrialFailure(reason="nan")
    return TrialResult(
        validation_score=-abs(model_settings.learning_rate - 0.001) - model_settings.weight_decay,
        epoch_count=1,
        auc=model_settings.weight_decay,
        recall=0,
        ndcg=0,
        duration_seconds=0,
    )


def compare_all_models():
    """Return the summary of a full study without images, and the trials that it requested."""
    requested_trials = []

    def run_trials(trials, description):
        requested_trials.extend(trials)
        return {trial.key: create_outcome(trial.model_settings) for trial in trials}

    plan = StudyPlan(load_settings(), FULL_SEARCH_SPACE, has_images=False, run_trials=run_trials)
    return plan.compare_models(MODEL_CLASSES), requested_trials


def get_skip_reasons(variants):
    return {name: variant.reason for name, variant in variants.items() if isinstance(variant, SkippedVariant)}


def test_study_skips_variants_that_diverge_or_require_images():
    summary, _ = compare_all_models()
    assert get_skip_reasons(summary.models) == {
        "lfm": "diverged",
        "vbpr": "needs photos",
        "dvbpr": "needs photos",
        "deepstyle": "needs photos",
    }
    assert get_skip_reasons(summary.ablations) == {"attention without photos": "needs photos"}


def test_study_runs_best_validation_point_with_three_seeds():
    summary, requested_trials = compare_all_models()
    bprmf_keys = {trial.key for trial in requested_trials if trial.model_settings.name == "bprmf"}
    assert len(bprmf_keys) == 9 + 2  # the grid, and two more seeds
    for variant in (summary.models["bprmf"], summary.ablations["without aggregation"], summary.sweeps["curvature"][10]):
        assert variant.model_settings.learning_rate == 0.001
        assert variant.model_settings.weight_decay == 0.001
        assert len(variant.results) == 3
