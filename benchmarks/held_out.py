"""Five more blocks and two more models, which were timed only after the tuning was done."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import models
from benchmarks.workloads import IMAGES, ROWS, TOKENS, Workload


class GRUGates(nn.Module):
    def forward(self, from_input, from_state, state):
        (reset, update, new), (reset_h, update_h, new_h) = (
            x.chunk(3, 1) for x in (from_input, from_state)
        )
        update = (update + update_h).sigmoid()
        return (1 - update) * (new + (reset + reset_h).sigmoid() * new_h).tanh() + update * state


class TokenShift(nn.Module):
    """A quarter of the channels looks one token back, and a quarter one ahead."""

    def forward(self, x):
        back, ahead, rest = x.split([80, 80, 160], dim=-1)
        back, ahead = F.pad(back, (0, 0, 1, 0))[:, :-1], F.pad(ahead, (0, 0, 0, 1))[:, 1:]
        return F.rms_norm(torch.cat((back, ahead, rest), dim=-1), (320,))


class SpaceToDepth(nn.Module):
    def forward(self, x):
        x = x.repeat(1, 1, 2, 2)
        return torch.cat([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], dim=1).relu()


class GaussianHead(nn.Module):
    """A variational encoder's sample, and its distance from the prior."""

    def forward(self, moments, noise):
        mean, log_variance = moments.chunk(2, dim=-1)
        distance = (mean * mean + log_variance.exp() - 1 - log_variance).sum(-1) / 2
        return mean + (log_variance / 2).exp() * noise, distance


class ConformerConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(144, 288), nn.Linear(144, 144)
        self.along = nn.Conv1d(144, 144, 15, padding=7, groups=144)

    def forward(self, x):
        return x + self.down(F.silu(self.along(F.glu(self.up(x)).mT)).mT)


WORKLOADS = (
    Workload("gru_gates", GRUGates, (("b", 600), ("b", 600), ("b", 200)), ROWS),
    Workload("token_shift", TokenShift, (("b", "s", 320),), TOKENS),
    Workload("space_to_depth", SpaceToDepth, (("b", 12, "h", "w"),), IMAGES),
    Workload("gaussian_head", GaussianHead, (("b", 200), ("b", 100)), ROWS),
    Workload("conformer_conv", ConformerConvolution, (("b", "s", 144),), TOKENS),
)
SIZES = {
    "whisper_encoder": models.sizes("batch", (1,)),
    "vit": models.sizes("batch", (1,)),
}
