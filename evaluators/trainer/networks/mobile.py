"""Networks of inverted residual blocks, for images or for signals."""

from collections.abc import Iterable

from torch import Tensor, nn

from evaluators.architectures import mobile

_LAYERS: dict[int, tuple[type[nn.Module], ...]] = {
    1: (nn.Conv1d, nn.BatchNorm1d, nn.MaxPool1d, nn.AdaptiveAvgPool1d),
    2: (nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d, nn.AdaptiveAvgPool2d),
}


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + change


def build(arch: str, channels: int, outputs: int, dimensions: int = 2) -> nn.Module:
    network = mobile.parse(arch)
    convolution, norm, max_pool, average = _LAYERS[dimensions]

    def layers(plans: Iterable[mobile.Convolution]) -> Iterable[nn.Module]:
        for inputs, width, kernel, stride, groups, is_linear, pool in plans:
            yield convolution(inputs, width, kernel, stride, kernel // 2, groups=groups, bias=False)
            if pool > 1:
                yield max_pool(pool, ceil_mode=True)
            yield norm(width)
            if not is_linear:
                yield nn.ReLU(inplace=True)

    stem = nn.Sequential(*layers([network.stem(channels)]))
    blocks = [
        (Residual if block.is_residual else nn.Sequential)(*layers(block.convolutions()))
        for block in network.blocks()
    ]
    head = network.head()
    return nn.Sequential(
        stem, *blocks, *layers([head]), average(1), nn.Flatten(), nn.Linear(head.outputs, outputs)
    )
