"""Initialization from a previous model's weights, with embedding rows matched by id."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import torch

from hvacf.data.arrays import MISSING_INDEX, ArrayDict, find_indices
from hvacf.models.base import Model


@dataclass(frozen=True)
class WarmStartWeights:
    """A copy of a model's trainable parameters, by their stored names."""

    arrays: ArrayDict
    row_ids: dict[str, pa.Table]  # the id of each row, for the arrays that are embedding tables
    age_days: float  # from the cutoff of their training data to the run date

    @classmethod
    def from_model(cls, model: Model, age_days: float) -> Self:
        """Return a copy of the weights of `model`, whose training data ends `age_days` before the run date."""
        parameters = model.get_warm_start_parameters()
        arrays = {name: parameter.detach().cpu().numpy().copy() for name, parameter in parameters.items()}
        row_ids = {name: pa.table({"id": ids}) for name, ids in model.get_row_ids().items()}
        return cls(arrays, row_ids, age_days)

    @torch.no_grad()
    def load_into(self, model: Model) -> None:
        """Copy the weights into `model`. Rows of new ids, and layers whose shape changed, keep their initial values."""
        model_row_ids = model.get_row_ids()
        for name, parameter in model.get_warm_start_parameters().items():
            array = self.arrays.get(name)
            if array is None or array.shape[1:] != parameter.shape[1:]:
                continue
            if name in model_row_ids:
                source_rows = find_indices(model_row_ids[name], self.row_ids[name]["id"])
                is_known = source_rows != MISSING_INDEX
                parameter[torch.tensor(is_known)] = parameter.new_tensor(array[source_rows[is_known]])
            elif array.shape == parameter.shape:
                parameter.copy_(torch.tensor(array))
