"""The root of the settings, and every section except `[input]` and `[model]`."""

import zoneinfo
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from hvacf.config.inputs import InputSettings, StringList
from hvacf.config.models import AnyModelSettings, FactorSettings, PlusSettings
from hvacf.config.section import ColumnName, Fraction, Section


class DataSettings(Section):
    """How the stored events become training and validation data."""

    k_core: PositiveInt = 1
    """Train on the k-core: the users and items that have at least this many purchases within it."""
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The fraction of purchases, newest first, that is held out for validation."""
    product_column: ColumnName | None = None
    """The catalogue column that groups variants, such as sizes and colours, into one product."""


class FeatureSettings(Section):
    """The extraction of image features."""

    weights: Path | None = None
    """A safetensors file of Inception V3 weights. If unset, they are downloaded from Hugging Face once."""
    commit_every: PositiveInt = 2048
    """The number of images per commit, which is the most work that an interruption can lose."""


class TrainSettings(Section):
    """How training is run. The hyperparameters are in `[model]`."""

    epochs: PositiveInt | None = None
    """Train for exactly this many epochs on all history, without validation. If unset, validation selects it."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device to train on. `auto` uses a GPU if torch finds one."""
    threads: PositiveInt = 1
    """Torch threads per worker. More gain little at the default batch sizes, and are much slower on a busy host."""
    workers: PositiveInt = 1
    """The number of training processes. More than one run on Spark's executors, and split each batch."""
    engine: Literal["horovod", "torch"] = "horovod"
    """The backend for more than one worker: Horovod, or Spark's TorchDistributor."""
    reader: Literal["arrow", "petastorm"] = "arrow"
    """The library that reads the `triplets` table. Both yield the same rows; `petastorm` is an optional dependency."""
    stall_seconds: PositiveInt = 600
    """The timeout, in seconds, after which an unresponsive worker fails the job."""
    warm_start: bool = False
    """Initialize the weights from the model that served the previous day."""
    validation_customers: PositiveInt = 8000
    """The maximum number of users that validation samples and ranks the whole catalogue for."""


class GateSettings(Section):
    """The check that a new model must pass to serve. Lift is a model's validation NDCG@100 over that of trending."""

    min_lift_share: Fraction = 0.8
    """A model is refused if its lift is two standard errors below this fraction of the serving model's."""
    max_refusals: PositiveInt = 3
    """After this many consecutive run dates with a refused model, the lower lift is accepted."""


class PublishSettings(Section):
    """The checks against the live recommendations that new ones must pass to go live."""

    min_customer_share: Fraction = 0.8
    """The minimum number of users, as a fraction of the live number."""
    min_length_share: Fraction = 0.5
    """The minimum mean list length, as a fraction of the live one, unless a rule or a correction shortened them."""
    max_fallback_rise: Fraction = 0.25
    """The maximum absolute increase in the fraction of users who get the trending fallback."""


class MaintenanceSettings(Section):
    """What `hvacf maintain` retains."""

    keep_models: PositiveInt = 7
    """The number of newest approved models to keep. The live model is always kept."""
    keep_triplet_days: NonNegativeInt = 7
    """The days of triplets and checkpoints to keep, counted back from the live date."""
    keep_batch_days: NonNegativeInt = 14
    """The days after its load during which a file can be retracted."""
    keep_snapshot_days: NonNegativeInt = 30
    """The days, counted back from the live date, whose catalogue, customer and stock snapshots are kept."""
    keep_list_days: NonNegativeInt | None = None
    """The days of recommendations and reports to keep, counted back from the live date. If unset, all are kept."""
    vacuum_hours: NonNegativeInt = 168
    """The hours for which replaced data files are kept, for readers of older table versions."""


class NightlySettings(Section):
    """The inputs and schedule of the Airflow DAGs. The section is optional, and the command line does not use it.

    Paths are absolute, or URIs. In an input path, `{date}` is the run date and `{day}` is the day before it.
    """

    warehouse: str
    """The path of the warehouse."""
    interactions: str
    """The path of the events."""
    items: str | None = None
    """The path of the catalogue."""
    users: str | None = None
    """The path of the user attributes."""
    stock: str | None = None
    """The path of the stock levels."""
    images: str | None = None
    """The directory of item images."""
    image_features: str | None = None
    """The path of precomputed image features."""
    wait_for: str | None = None
    """The path or glob that must exist before a run starts. If unset, `interactions`."""
    schedule: str | None = None
    """The cron schedule of the nightly DAG, in `timezone`. If unset, `0 2 * * *`."""
    maintenance_schedule: str | None = None
    """The cron schedule of the maintenance DAG, in `timezone`. If unset, `0 12 * * 0`."""
    spark_connection: str | None = None
    """The id of Airflow's Spark connection. If unset, `spark_default`."""
    retries: NonNegativeInt | None = None
    """The number of retries of each task. If unset, 2."""
    timeout_hours: PositiveFloat | None = None
    """The timeout of each task, in hours. If unset, 4."""


class ScoreSettings(Section):
    """The recommendations and similar items that a run publishes."""

    k: PositiveInt = 100
    """The number of recommendations per user."""
    similar_k: NonNegativeInt = 20
    """The number of similar items per item. 0 leaves `similar_items` empty."""
    allow_repeats: bool = False
    """Allow recommending an item that the user has already purchased. Returned items stay excluded."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device for top-K search. `auto` uses a GPU only for a large catalogue, as initializing it takes seconds."""


class RuleSettings(Section):
    """Merchandising rules, which are applied before a list is cut to `score.k`."""

    availability_column: ColumnName | None = None
    """The catalogue or stock column in which 0, false, no or a blank means unavailable. If unset, a known one."""
    available_words: StringList = []
    """More values of the availability column that mean available. They take precedence over the built-in words."""
    unavailable_words: StringList = []
    """More values of the availability column that mean unavailable. They take precedence over the built-in words."""
    block: list[str] = []
    """The ids of items or products that are never recommended."""
    block_file: str | None = None
    """The path of more blocked ids: one per line, or a table with an `item_id` column."""
    max_per: dict[ColumnName, PositiveInt] = {}
    """Maps a catalogue column to the maximum number of items in one list that share a value of it."""


class SparkSettings(Section):
    """The Spark session."""

    master: str | None = None
    """The master URL. If unset, that of spark-submit, or else all local cores."""
    memory: str = "3g"
    """The JVM heap size of the driver, which in local mode also runs the tasks."""
    jars: list[str] = []
    """The paths of local copies of the jars that Spark needs, which replace the download from Maven Central."""
    repositories: list[str] = []
    """The URLs of additional Maven repositories to download the jars from."""
    conf: dict[str, str | bool] = {}
    """Any other Spark properties. They override those that hvacf sets."""


class Settings(Section):
    """The keys outside any section."""

    seed: Annotated[NonNegativeInt, Field(lt=2**63)] = 0
    """The seed of all random draws."""
    timezone: str = "UTC"
    """The IANA time zone in which a run date begins, and in which timestamps without an offset are read."""
    lease_wait_seconds: NonNegativeFloat = 600
    """The timeout, in seconds, for acquiring the lock of a table that another run is writing."""
    input: InputSettings = InputSettings()
    data: DataSettings = DataSettings()
    features: FeatureSettings = FeatureSettings()
    model: AnyModelSettings = Field(default_factory=PlusSettings)
    train: TrainSettings = TrainSettings()
    gate: GateSettings = GateSettings()
    score: ScoreSettings = ScoreSettings()
    rules: RuleSettings = RuleSettings()
    publish: PublishSettings = PublishSettings()
    maintenance: MaintenanceSettings = MaintenanceSettings()
    spark: SparkSettings = SparkSettings()
    nightly: NightlySettings | None = None

    @field_validator("model", mode="before")
    @classmethod
    def _add_default_model_name(cls, model: Any) -> Any:
        return {"name": PlusSettings().name, **model} if isinstance(model, dict) else model

    @model_validator(mode="after")
    def _ignore_availability_column(self) -> Self:
        """Exclude `rules.availability_column` from the model's features: stock says nothing about preferences."""
        column = self.rules.availability_column
        if column and isinstance(self.model, PlusSettings | FactorSettings) and column not in self.model.ignore_columns:
            self.model.ignore_columns.append(column)
        return self

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            zoneinfo.ZoneInfo(name)
        except zoneinfo.ZoneInfoNotFoundError, OSError:
            raise ValueError("not a time zone such as UTC or Asia/Tokyo") from None
        return name
