"""An output head that rounds its logits near zero, where half precision has its finest steps.

GPT-2's logits lie near -100, where bfloat16 moves in steps of 0.5. A softmax ignores a shift, and a matrix product
adds one before it rounds, so shifting each row by about its top logit removes that error at almost no cost.
"""

from typing import Any

import torch
from torch import Tensor, nn

_COMMON_TOKENS = 512  # low ids are frequent tokens, whose best logit is near the best of all


def centre_head(model: Any) -> None:
    head, settings = model.get_output_embeddings(), model.config.get_text_config().to_dict()
    capped = any(value for name, value in settings.items() if "logit" in name and "cap" in name)
    if type(head) is nn.Linear and head.bias is None and head.weight.dtype != torch.float32 and not capped:
        head.__class__ = _CentredHead


class _CentredHead(nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        flat = states.reshape(-1, states.shape[-1])
        shift = -(flat @ self.weight[:_COMMON_TOKENS].T).amax(-1, keepdim=True)
        return torch.addmm(shift, flat, self.weight.T).view(*states.shape[:-1], self.out_features)
