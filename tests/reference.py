"""geoopt, the reference implementation of the Poincaré ball."""

from unittest.mock import patch

# geoopt decorates its functions with TorchScript, which torch no longer has. They also run undecorated.
with patch("torch.jit.script", lambda function: function, create=True):
    import geoopt

__all__ = ["geoopt"]
