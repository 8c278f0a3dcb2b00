"""A frozen Inception V3, which maps an image to its 2,048 pooled features."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from timm.layers.conv_bn_act import ConvNormAct
from torch.nn.utils import fuse_conv_bn_eval

from hvacf.data.arrays import FloatArray


class ImageEncoder:
    """Inception V3 with the safetensors file `weights_path`, on `device`: by default, a GPU if there is one."""

    def __init__(self, weights_path: str, device: str | None = None) -> None:
        network = timm.create_model("inception_v3", num_classes=0).eval()
        weights = load_file(weights_path)
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
        _fuse_batch_norms(network)
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        # A CPU that multiplies bfloat16 natively is twice as fast with it, at a cosine similarity of 0.998 or more.
        has_native_bfloat16 = self._device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
        self._dtype = torch.bfloat16 if has_native_bfloat16 else torch.float32
        self._network = network.to(self._device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # On a CPU, one image's activations fit in the cache, and its features then do not depend on its batch.
        self.batch_size = 64 if self._device.type == "cuda" else 1

    @torch.inference_mode()
    def encode_images(self, images: Sequence[NDArray[np.uint8]]) -> FloatArray:
        """Return the (images, 2048) float32 features of `images`, each of which is an output of `crop_center`."""
        pixels = torch.from_numpy(np.stack(images)).to(self._device).permute(0, 3, 1, 2)
        normalized_pixels = pixels / 127.5 - 1
        batches = normalized_pixels.to(self._dtype).split(self.batch_size)
        return np.concatenate([self._network(batch).float().cpu().numpy() for batch in batches])


@cache
def load_worker_encoder(weights_path: str) -> ImageEncoder:
    """Return this process's encoder for `weights_path`. It uses one thread, since Spark runs one worker per core."""
    torch.set_num_threads(1)
    return ImageEncoder(weights_path)


def _fuse_batch_norms(network: torch.nn.Module) -> None:
    """Fold each batch normalization of `network` into the convolution before it, keeping its activation."""
    blocks = [module for module in network.modules() if isinstance(module, ConvNormAct)]
    for block in blocks:
        block.conv = fuse_conv_bn_eval(block.conv, block.bn)
        block.bn = block.bn.act
