"""The `[model]` section, in which `name` selects one of these classes.

A field that overrides only a default inherits its description. Equation numbers are those of the HVACF paper.
"""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hvacf.config.section import ColumnName, Fraction, Section


class ModelSettings(Section):
    """The settings that the trainer reads for every model."""

    name: str
    """The model to train. It determines the other keys of the section and their defaults."""
    dimensions: PositiveInt
    """The dimension of the learned embeddings."""
    neighbours: NonNegativeInt = 32
    """The maximum number of a user's other purchases that one prediction uses in training (the paper's L)."""
    batch_size: PositiveInt
    """The mean number of purchases in a batch, over all workers."""
    min_steps: PositiveInt = 1
    """The minimum number of steps in an epoch. On a small dataset the batch size is reduced to reach it."""
    epoch_purchases: PositiveInt | None = None
    """On a dataset with more purchases, each epoch uses a new sample of users who have about this many in total."""
    learning_rate: PositiveFloat
    """The optimizer's learning rate."""
    weight_decay: NonNegativeFloat
    """The regularization strength (the paper's λ). Only the embedding rows in a batch decay."""
    max_epochs: PositiveInt
    """The maximum number of epochs. It is also the number used if there is no validation data."""
    min_epochs: PositiveInt = 1
    """The number of epochs before the first validation. After a warm start, the default is 1."""
    validate_every: PositiveInt = 1
    """The number of epochs between validations. After a warm start, the default is 1."""
    patience: PositiveInt
    """Stop early after this many epochs without a better validation score. After a warm start, the default is 1."""


class PlusSettings(ModelSettings):
    """The default model: a blend of learned hyperbolic embeddings with graph, content, image and trend scores."""

    name: Literal["hvacf-plus"] = "hvacf-plus"
    dimensions: PositiveInt = 128
    batch_size: PositiveInt = 1024
    min_steps: PositiveInt = 64
    epoch_purchases: PositiveInt | None = 2_000_000
    learning_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.0
    max_epochs: PositiveInt = 6
    min_epochs: PositiveInt = 4
    validate_every: PositiveInt = 2
    patience: PositiveInt = 2
    negatives: PositiveInt = 256
    """The number of negative items in the sampled softmax. A batch shares them."""
    temperature: PositiveFloat = 0.13
    """The temperature of the softmax."""
    id_dropout: Fraction = 0.5
    """The probability that training drops the id embedding of an item that has content features."""
    radius_range: Annotated[float, Field(ge=0, lt=0.5)] = 0.1
    """The maximum distance of an item's hyperbolic radius from 0.5. At 0 the learned score is a cosine."""
    attention: bool = True
    """Weight a user's purchases by attention and recency. If false, by recency alone."""
    popularity_offset: Fraction = 1.0
    """The weight in the training logits of an item's popularity at the time, so that embeddings need not learn it."""
    event_half_life: PositiveFloat = 365
    """The half-life, in days, of a purchase's weight in the loss."""
    averaging: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The decay per epoch of the embeddings' exponential moving average, which is what is served. 0 disables it."""
    graph_dimensions: NonNegativeInt = 64
    """The dimension of the co-purchase graph block. 0 omits the block."""
    content_dimensions: NonNegativeInt = 384
    """The dimension of the block of tags and title words. 0 omits the block."""
    photo_dimensions: NonNegativeInt = 128
    """The number of principal components of the image features. 0 ignores images."""
    ignore_columns: list[ColumnName] = []
    """The item and user columns that are not used as features. Availability is always ignored."""


class FactorSettings(ModelSettings):
    """LightFM, and a second-order factorization machine, over ids, tags and title words."""

    name: Literal["lightfm", "fm"]
    dimensions: PositiveInt = 64
    neighbours: NonNegativeInt = 0
    batch_size: PositiveInt = 2048
    min_steps: PositiveInt = 64
    learning_rate: PositiveFloat = 0.003
    weight_decay: NonNegativeFloat = 2.0
    max_epochs: PositiveInt = 12
    min_epochs: PositiveInt = 4
    validate_every: PositiveInt = 4
    patience: PositiveInt = 4
    loss: Literal["warp", "bpr", "logistic"] = "warp"
    """The loss function."""
    max_sampled: PositiveInt = 30
    """The maximum number of negatives that WARP samples to find one that violates the margin."""
    balance: PositiveFloat = 8.0
    """Multiplies the feature values of users and divides those of items. In `fm` it weakens pairs within an item."""
    event_half_life: PositiveFloat = 365
    """The half-life, in days, of a purchase's weight in the loss."""
    ignore_columns: list[ColumnName] = []
    """The item and user columns that are not used as features. Availability is always ignored."""


class PaperSettings(ModelSettings):
    """The defaults of the paper's section 4.2. The learning rate and weight decay are points of its search grid."""

    dimensions: PositiveInt = 50
    batch_size: PositiveInt = 512
    learning_rate: PositiveFloat = 0.001
    weight_decay: NonNegativeFloat = 0.01
    max_epochs: PositiveInt = 20
    patience: PositiveInt = 5


class AttentionSettings(PaperSettings):
    """The attention over a user's purchases (eq. 5-7)."""

    attention: bool = True
    """Weight a user's purchases by attention. If false, eq. 5 uses their mean."""
    attention_without: list[Literal["photo", "v", "p"]] = []
    """The inputs to omit from the attention network (eq. 7): the image features, or the item embeddings v and p."""
    photo_dimensions: PositiveInt | None = None
    """Reduce the image features in eq. 7 to this many principal components, which is faster. If unset, use all."""


class MetricSettings(PaperSettings):
    """The geometry and the loss of metric learning (eq. 4 and 8-11)."""

    gamma: NonNegativeFloat = 0.5
    """The weight γ of the adjustment loss in eq. 8."""
    curvature: PositiveFloat = 1.0
    """The curvature c of the Poincaré ball."""
    margin: PositiveFloat = 0.5
    """The margin m of the ranking loss (eq. 9)."""
    distance: Literal["hyperbolic", "euclidean"] = "hyperbolic"
    """The distance between users and items."""
    exponential_map: Literal["standard", "printed"] = "standard"
    """The form of eq. 4. `printed` follows the paper, which has ‖z‖² where the standard exponential map has ‖z‖."""
    learn_base_point: bool = False
    """Learn eq. 4's base point q. It only rescales distances, and Adam amplifies the round-off in its gradient."""


class HvacfSettings(MetricSettings, AttentionSettings):
    """HVACF as published in "A Fashion Item Recommendation Model in Hyperbolic Space", with the paper's defaults."""

    name: Literal["hvacf"] = "hvacf"
    aggregation: bool = True
    """Average a user's embedding u with their aggregated purchases (eq. 5). If false, a user is u alone."""


class HmlSettings(MetricSettings):
    """Hyperbolic metric learning: HVACF without aggregation."""

    name: Literal["hml"]
    neighbours: NonNegativeInt = 0


class AcfSettings(AttentionSettings):
    """Attentive collaborative filtering: attention over a user's purchases, in Euclidean space."""

    name: Literal["acf"]


class HrecSettings(PaperSettings):
    """HRec: a user is the Einstein midpoint of their purchases on the hyperboloid."""

    name: Literal["hrec"]
    learning_rate: PositiveFloat = 0.01
    negatives: PositiveInt = 100
    """The number of negative items in the WMRB loss. A batch shares them."""


class DeepStyleSettings(PaperSettings):
    """DeepStyle: an item is its projected image features, minus its category's embedding, plus its id's embedding."""

    name: Literal["deepstyle"]
    neighbours: NonNegativeInt = 0
    category_column: ColumnName = "category"
    """The catalogue column that holds an item's category."""


class PairSettings(PaperSettings):
    """Pairwise baselines that do not use the history: hyperbolic BPR, the Lorentzian FM, VBPR and DVBPR."""

    name: Literal["hbpr", "lfm", "vbpr", "dvbpr"]
    neighbours: NonNegativeInt = 0
    learning_rate: PositiveFloat = 0.01


class BprmfSettings(PaperSettings):
    """Matrix factorization with the BPR loss."""

    name: Literal["bprmf"]
    neighbours: NonNegativeInt = 0
    learning_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.1


class UntrainedSettings(PaperSettings):
    """Baselines that learn no weights: a random order, all-time purchase counts, and time-decayed purchase counts."""

    name: Literal["rand", "best-sellers", "trending"]
    batch_size: PositiveInt = 2**24
    max_epochs: PositiveInt = 1


AnyModelSettings = Annotated[
    PlusSettings
    | FactorSettings
    | HvacfSettings
    | HmlSettings
    | AcfSettings
    | HrecSettings
    | DeepStyleSettings
    | PairSettings
    | BprmfSettings
    | UntrainedSettings,
    Field(discriminator="name"),
]
