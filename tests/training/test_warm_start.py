from dataclasses import replace

import pytest

from tests.datasets import TRAINABLE_MODELS, fit_model


def reverse_rows(weights):
    """Return `weights` with its embedding tables in reverse row order, so that matching by index gives other values."""
    arrays = {name: array[::-1] if name in weights.row_ids else array for name, array in weights.arrays.items()}
    row_ids = {name: ids[::-1] for name, ids in weights.row_ids.items()}
    return replace(weights, arrays=arrays, row_ids=row_ids)


@pytest.mark.parametrize("model_name", TRAINABLE_MODELS)
def test_warm_start_matches_rows_by_id_without_validation_leakage(model_name, clustered_dataset):
    def fit_one_epoch(*previous_weights):
        return fit_model(clustered_dataset, model_name, "model.max_epochs=1", previous_weights=previous_weights)

    weights = fit_model(clustered_dataset, model_name).weights
    cold_result = fit_one_epoch()
    warm_result = fit_one_epoch(reverse_rows(weights["final"]))
    # The final weights were trained on the validation period, so the validation phase must not use them.
    assert warm_result.warm_started_phases == ["final"]
    assert warm_result.validation == cold_result.validation
    assert warm_result.losses == fit_one_epoch(weights["final"]).losses
    assert warm_result.losses[0] < cold_result.losses[0]
    assert fit_one_epoch(*weights.values()).warm_started_phases == ["validation", "final"]


def test_warm_start_validates_from_first_epoch_unless_min_epochs_is_set(clustered_dataset):
    weights = list(fit_model(clustered_dataset, "hvacf-plus").weights.values())
    default_result = fit_model(clustered_dataset, "hvacf-plus", previous_weights=weights)
    assert min(default_result.validation.scores.by_epoch_count) == 1
    overridden_result = fit_model(clustered_dataset, "hvacf-plus", "model.min_epochs=4", previous_weights=weights)
    assert min(overridden_result.validation.scores.by_epoch_count) == 4
