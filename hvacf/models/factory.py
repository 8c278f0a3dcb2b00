"""The model class for each value of `model.name`."""

from hvacf.models.base import Model
from hvacf.models.baselines.acf import Acf
from hvacf.models.baselines.bprmf import Bprmf
from hvacf.models.baselines.deepstyle import DeepStyle
from hvacf.models.baselines.dvbpr import Dvbpr
from hvacf.models.baselines.hbpr import Hbpr
from hvacf.models.baselines.hrec import Hrec
from hvacf.models.baselines.lfm import Lfm
from hvacf.models.baselines.untrained import BestSellers, Rand, Trending
from hvacf.models.baselines.vbpr import Vbpr
from hvacf.models.fm import Fm
from hvacf.models.hml import Hml
from hvacf.models.hvacf import Hvacf
from hvacf.models.lightfm import LightFm
from hvacf.models.plus import Plus

# In the order of the paper's Table 3, followed by the models that are not in the paper.
MODEL_CLASSES: dict[str, type[Model]] = {
    "rand": Rand,
    "bprmf": Bprmf,
    "hbpr": Hbpr,
    "hrec": Hrec,
    "lfm": Lfm,
    "hml": Hml,
    "vbpr": Vbpr,
    "dvbpr": Dvbpr,
    "deepstyle": DeepStyle,
    "acf": Acf,
    "hvacf": Hvacf,
    "best-sellers": BestSellers,
    "trending": Trending,
    "lightfm": LightFm,
    "fm": Fm,
    "hvacf-plus": Plus,
}
