"""The whole models that Partita is tested and timed on, as PyTorch modules and as ONNX files.

Each module takes plain tensors by position, and returns one tensor or a flat tuple of them.
"""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx_ir
import platformdirs
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import partita as pt
from examples import generate_text

Dims = Mapping[str, int]


@dataclass(frozen=True)
class Network:
    name: str
    make: Callable[[], nn.Module]
    specs: Mapping[str, pt.Spec]  # In the order of `forward`. The keys name the ONNX inputs.
    sizes: tuple[Dims, ...]  # small, medium, large

    def build(self) -> nn.Module:
        """The module, in evaluation mode. Random weights are the same every time."""
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.make().eval().requires_grad_(False)

    def inputs(self, dims: Dims, seed: int = 0) -> tuple[torch.Tensor, ...]:
        """Valid inputs. In an attention mask, every row but the first ends in padding."""
        random = torch.Generator().manual_seed(seed)

        def tensor(name: str, spec: pt.Spec) -> torch.Tensor:
            shape = [dims[axis.name] if isinstance(axis, pt.Dim) else axis for axis in spec.shape]
            if name == "attention_mask":
                lengths = torch.randint(1, max(2, shape[1]), (shape[0], 1), generator=random)
                lengths[0] = shape[1]
                return (torch.arange(shape[1]) < lengths).long()
            if spec.dtype == "int64":
                return torch.randint(1000, 30000, shape, generator=random)
            return torch.randn(shape, generator=random)

        return tuple(tensor(name, spec) for name, spec in self.specs.items())

    def onnx_path(self) -> Path:
        """The model as an ONNX file with dynamic axes, exported on first use."""
        versions = f"torch-{torch.__version__}-transformers-{transformers.__version__}"
        root = platformdirs.user_cache_path("partita-benchmarks") / versions
        folder = root / self.name
        if not folder.exists():
            root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=root) as scratch:
                (draft := Path(scratch) / self.name).mkdir()
                self._export(draft / "model.onnx")
                draft.rename(folder)
        return folder / "model.onnx"

    def _export(self, path: Path) -> None:
        module, example = self.build(), self.inputs(self.sizes[1])
        axes = torch.export.ShapesCollection()
        for tensor, spec in zip(example, self.specs.values(), strict=True):
            axes[tensor] = {
                position: torch.export.Dim.DYNAMIC
                for position, axis in enumerate(spec.shape)
                if isinstance(axis, pt.Dim)
            }
        program = torch.export.export(module, example, dynamic_shapes=axes)
        exported = torch.onnx.export(program, input_names=list(self.specs), verbose=False)
        for value, spec in zip(exported.model.graph.inputs, self.specs.values(), strict=True):
            value.shape = onnx_ir.Shape([getattr(axis, "name", axis) for axis in spec.shape])
        exported.save(path, external_data=True)


class Pretrained(nn.Module):
    """A `transformers` model, or one part of it, that gives only its first output."""

    def __init__(self, kind: str, checkpoint: str, part: str = "", **settings):
        super().__init__()
        whole = getattr(transformers, kind).from_pretrained(checkpoint, dtype=torch.float32)
        self.model, self.settings = whole.get_submodule(part), settings

    def forward(self, x):
        return self.model(x, **self.settings)[0]


class PretrainedText(Pretrained):
    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask=attention_mask, **self.settings)[0]


def convolution(inputs, outputs, kernel=1, stride=1, groups=1, activation=nn.ReLU):
    """A convolution, a batch norm with statistics as after training, and an activation."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    norm = nn.BatchNorm2d(outputs)
    for values in (norm.running_var, norm.weight):
        nn.init.uniform_(values, 0.8, 1.4)
    for values in (norm.running_mean, norm.bias):
        nn.init.normal_(values, std=0.1)
    return nn.Sequential(layer, norm, activation())


class ShuffleUnit(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        half = outputs // 2
        self.shortcut = None
        if stride > 1:
            depthwise = convolution(inputs, inputs, 3, stride, inputs, nn.Identity)
            self.shortcut = nn.Sequential(depthwise, convolution(inputs, half))
        self.branch = nn.Sequential(
            convolution(inputs if stride > 1 else half, half),
            convolution(half, half, 3, stride, half, nn.Identity),
            convolution(half, half),
        )

    def forward(self, x):
        kept, changed = x.chunk(2, dim=1) if self.shortcut is None else (self.shortcut(x), x)
        both = torch.cat((kept, self.branch(changed)), dim=1)
        return both.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


class ShuffleNet(nn.Module):
    """ShuffleNet V2 at width 1."""

    def __init__(self):
        super().__init__()
        layers, width = [convolution(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)], 24
        for wider, count in ((116, 4), (232, 8), (464, 4)):
            layers.append(ShuffleUnit(width, wider, 2))
            layers += [ShuffleUnit(wider, wider, 1) for _ in range(count - 1)]
            width = wider
        self.features = nn.Sequential(*layers, convolution(width, 1024))
        self.classify = nn.Linear(1024, 1000)

    def forward(self, image):
        return self.classify(self.features(image).mean((2, 3)))


smooth_convolution = partial(convolution, activation=nn.SiLU)


class SplitStage(nn.Module):
    """Half of the channels pass through residual blocks, and every step of them is joined."""

    def __init__(self, inputs, outputs, depth=1):
        super().__init__()
        half = outputs // 2
        self.enter = smooth_convolution(inputs, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(smooth_convolution(half, half, 3), smooth_convolution(half, half, 3))
            for _ in range(depth)
        )
        self.leave = smooth_convolution((2 + depth) * half, outputs)

    def forward(self, x):
        steps = list(self.enter(x).chunk(2, dim=1))
        for block in self.blocks:
            steps.append(steps[-1] + block(steps[-1]))
        return self.leave(torch.cat(steps, dim=1))


class Detector(nn.Module):
    """A YOLO-style network: split stages, a pooling pyramid, and boxes at three scales."""

    def __init__(self):
        super().__init__()

        def stage(width, depth):
            halve = smooth_convolution(width // 2, width, 3, 2)
            return nn.Sequential(halve, SplitStage(width, width, depth))

        self.stem = nn.Sequential(smooth_convolution(3, 16, 3, 2), stage(32, 1))
        self.down = nn.ModuleList([stage(64, 2), stage(128, 2), stage(256, 1)])
        self.squeeze, self.pyramid = smooth_convolution(256, 128), smooth_convolution(512, 256)
        self.up = nn.ModuleList([SplitStage(384, 128), SplitStage(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(smooth_convolution(width, 64, 3), nn.Conv2d(64, 84, 1))
            for width in (256, 128, 64)
        )

    def forward(self, image):
        x, skips = self.stem(image), []
        for stage in self.down:
            skips.append(x := stage(x))
        pooled = [self.squeeze(skips.pop())]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        scales = [self.pyramid(torch.cat(pooled, dim=1))]
        for stage in self.up:
            doubled = F.interpolate(scales[-1], scale_factor=2.0)
            scales.append(stage(torch.cat((doubled, skips.pop()), dim=1)))
        cells = [head(x).flatten(2) for head, x in zip(self.heads, scales, strict=True)]
        centre, extent, scores = torch.cat(cells, dim=2).split([2, 2, 80], dim=1)
        half = F.softplus(extent) / 2
        return torch.cat((centre - half, centre + half, scores.sigmoid()), dim=1)


class DiTBlock(nn.Module):
    """One block of a diffusion transformer, at the width of DiT-S."""

    def __init__(self, width=384, heads=6):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width, eps=1e-6, elementwise_affine=False)
        self.modulate = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def attend(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

    def forward(self, x, condition):
        terms = self.modulate(condition).unsqueeze(1).chunk(6, dim=-1)
        for layer, (shift, scale, gate) in ((self.attend, terms[:3]), (self.mlp, terms[3:])):
            x = x + gate * layer(self.norm(x) * (1 + scale) + shift)
        return x


def text(longest: int) -> dict[str, pt.Spec]:
    tokens = pt.Spec((BATCH, pt.Dim("seq", min=1, max=longest)), "int64")
    return {"input_ids": tokens, "attention_mask": tokens}


def image(multiple_of: int = 1) -> dict[str, pt.Spec]:
    sides = (pt.Dim(name, min=32, multiple_of=multiple_of) for name in ("height", "width"))
    return {"image": pt.Spec((BATCH, 3, *sides))}


def sizes(names: str, *values: tuple[int, ...]) -> tuple[Dims, ...]:
    return tuple(dict(zip(names.split(), row, strict=True)) for row in values)


BATCH = pt.Dim("batch", min=1)
SENTENCES = sizes("batch seq", (1, 9), (2, 77), (8, 250))
PROMPTS = sizes("batch seq", (1, 9), (2, 37), (2, 250))
BATCHES = sizes("batch", (1,), (2,), (3,))
PICTURES = sizes("batch height width", (1, 96, 128), (2, 224, 192), (4, 320, 352))
CACHE = {
    f"{part}_{layer}": pt.Spec((BATCH, 3, "past", 64))
    for layer in range(30)
    for part in ("keys", "values")
}

_NETWORKS = (
    Network(
        "minilm",
        partial(PretrainedText, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
        text(512),
        SENTENCES,
    ),
    Network(
        "distilgpt2",
        partial(PretrainedText, "AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False),
        text(1024),
        PROMPTS,
    ),
    Network(
        "smollm2",
        partial(PretrainedText, "AutoModelForCausalLM", generate_text.CHECKPOINT, use_cache=False),
        text(8192),
        PROMPTS,
    ),
    Network(
        "smollm2_cached",
        generate_text.CachedDecoder,
        {"input_ids": text(8192)["input_ids"], **CACHE},
        sizes("batch seq past", (1, 1, 100), (2, 5, 17), (1, 128, 0)),
    ),
    Network(
        "t5_encoder",
        partial(PretrainedText, "T5EncoderModel", "google-t5/t5-small"),
        text(512),
        SENTENCES,
    ),
    Network(
        "whisper_encoder",
        partial(Pretrained, "AutoModel", "openai/whisper-tiny", "encoder"),
        {"features": pt.Spec((BATCH, 80, 3000))},
        BATCHES,
    ),
    Network(
        "vit",
        partial(Pretrained, "AutoModelForImageClassification", "google/vit-base-patch16-224"),
        {"image": pt.Spec((BATCH, 3, 224, 224))},
        BATCHES,
    ),
    Network(
        "resnet50",
        partial(Pretrained, "AutoModelForImageClassification", "microsoft/resnet-50"),
        image(),
        PICTURES,
    ),
    Network("shufflenet", ShuffleNet, image(), PICTURES),
    Network("yolo", Detector, image(multiple_of=32), PICTURES),
    Network(
        "dit_block",
        DiTBlock,
        {"x": pt.Spec((BATCH, pt.Dim("seq", min=1), 384)), "condition": pt.Spec((BATCH, 384))},
        sizes("batch seq", (1, 16), (2, 256), (4, 1024)),
    ),
)
NETWORKS = {network.name: network for network in _NETWORKS}
