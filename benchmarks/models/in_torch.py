"""PyTorch with its fused layers and optimisers, eager or under `torch.compile`."""

import torch
from torch.nn import functional

from benchmarks.models.adapter import Base
from benchmarks.models.cases import MOMENTUM, RATE


class Adapter(Base):
    swapaxes = staticmethod(torch.swapaxes)
    concatenate = staticmethod(torch.cat)
    relu = staticmethod(functional.relu_)
    relu6 = staticmethod(functional.relu6)
    linear = staticmethod(functional.linear)
    cross_entropy = staticmethod(functional.cross_entropy)
    max_pool = staticmethod(functional.max_pool2d)
    exp = staticmethod(torch.exp)
    log = staticmethod(torch.log)

    def __init__(self, device, compiled):
        self.compiled = compiled
        self.on_gpu = device != "cpu"
        self.device = f"cuda:{int(device[4:] or 0)}" if self.on_gpu else "cpu"
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True

    def resident(self, array):
        return torch.as_tensor(array, device=self.device)

    def finished(self, outputs):
        if self.on_gpu:
            torch.cuda.synchronize(self.device)
        return outputs

    def cast(self, x, dtype):
        return x.to(getattr(torch, dtype))

    def eye(self, size):
        return torch.eye(size, device=self.device)

    def cholesky(self, x):
        return torch.linalg.cholesky_ex(x).L  # which does not wait for the device

    def solve_lower(self, factor, y):
        return torch.linalg.solve_triangular(factor, y, upper=False)

    def layer_norm(self, x, gain, bias):
        return functional.layer_norm(x, gain.shape, gain, bias)

    def gelu(self, x, tanh):
        return functional.gelu(x, approximate="tanh" if tanh else "none")

    def embed(self, table, ids):
        return functional.embedding(ids, table)

    def attention(self, q, k, v, causal=False, added=None):
        return functional.scaled_dot_product_attention(q, k, v, added, is_causal=causal)

    def set_row(self, cache, position, x):
        cache[:, :, position] = x
        return cache

    def attend_up_to(self, position, q, k, v):
        return self.attention(q, k[:, :, : position + 1], v[:, :, : position + 1])

    def conv(self, x, filters, stride=1, pad=0, groups=1):
        return functional.conv2d(x, filters, None, stride, pad, 1, groups)

    def conv_up(self, x, filters):
        return functional.conv_transpose2d(x, filters, None, 2, 1)

    def batch_norm(self, x, gain, bias, mean, variance):
        return functional.batch_norm(x, mean, variance, gain, bias, training=mean is None)

    def enlarge(self, x):
        return functional.interpolate(x, scale_factor=2)

    # Tasks

    def _network(self, model, weights, trains):
        """The formula as a function of a batch, and its weights."""
        w = {
            name: torch.nn.Parameter(self.cast(self.resident(value), model.dtype), trains)
            for name, value in weights.items()
        }

        def network(*batch):
            return model.formula(self, w, *batch)

        if self.compiled:
            network = torch.compile(
                network, options={"freezing": not trains, "triton.cudagraphs": self.on_gpu and trains}
            )
        return network, list(w.values())

    def forward(self, model, weights):
        network, _ = self._network(model, weights, trains=False)
        return torch.no_grad()(lambda *batch: [network(*batch)])

    def gradient(self, model, weights):
        network, parameters = self._network(model, weights, trains=True)

        def run(*batch):
            inputs = [x.requires_grad_() for x in batch]
            return torch.autograd.grad((network(*inputs) ** 2).sum(), [*inputs, *parameters])

        return run

    def _training(self, model, weights, kind, **options):
        network, parameters = self._network(model, weights, trains=True)
        optimiser = kind(parameters, RATE, fused=True, **options)

        def run(*batch):
            optimiser.zero_grad()
            loss = network(*batch)
            loss.backward()
            optimiser.step()
            return [loss.detach()]

        return run

    def adam(self, model, weights):
        return self._training(model, weights, torch.optim.Adam)

    def sgd(self, model, weights):
        return self._training(model, weights, torch.optim.SGD, momentum=MOMENTUM)

    def decode(self, model, weights):
        step, _ = self._network(model, weights, trains=False)
        caches = [self.cast(torch.zeros(shape, device=self.device), model.dtype) for shape in model.cache_shapes()]

        @torch.no_grad()
        def run(token):
            text = [token]
            for position in model.positions:
                text.append(step(text[-1], position, caches)[0])
            return text[1:]

        return run
