"""The base class and the field types that all sections of the settings share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from hvacf.data.columns import normalize_column_name

Fraction = Annotated[float, Field(ge=0, le=1)]
ColumnName = Annotated[str, AfterValidator(normalize_column_name)]


class Section(BaseModel):
    """An immutable table of settings. Its docstring and those of its fields are the text of the settings reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
