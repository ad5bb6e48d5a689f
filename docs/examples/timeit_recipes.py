"""Four questions about torch code, answered with `perfkit.timeit`. The first needs onnxruntime and onnxscript."""

import torch

import perfkit

# Eager against torch.compile against ONNX Runtime, by batch size and with the tail.
# Arrays in `inputs` become tensors for the candidates that use torch.
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 8))
model.eval().requires_grad_(False)
torch.onnx.export(model, (torch.ones(2, 64),), "model.onnx", input_names=["x"], dynamic_shapes=[{0: "batch"}])
onnx_setup = """
import onnxruntime
session, feed = onnxruntime.InferenceSession("model.onnx"), {"x": x}
"""
result = perfkit.timeit(
    {"eager": "model(x)", "compiled": "compiled(x)", "onnx": "session.run(None, feed)[0]"},
    setup={"compiled": "compiled = torch.compile(model)", "onnx": onnx_setup},
    inputs={"x": "rng.random((batch, 64), 'float32')"},
    params={"batch": [1, 64]},
    columns=["p99"],
    globals=globals(),
    budget="2 min",
)
print(result)


# A training step. `stateful` says that the calls are meant to change the weights.
def training_step(**options):
    net, x, y = torch.nn.Linear(64, 8), torch.ones(32, 64), torch.zeros(32, 8)
    net.load_state_dict({"weight": torch.full((8, 64), 0.01), "bias": torch.zeros(8)})
    optimiser = torch.optim.Adam(net.parameters(), **options)

    def step():
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(net(x), y)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


result = perfkit.timeit({"plain": training_step(), "fused": training_step(fused=True)}, stateful=True)
print(result)


# An epoch of a data loader, by its number of workers.
class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return torch.full((3, 32, 32), index / 64).tanh()


def epoch(workers):
    return sum(len(batch) for batch in torch.utils.data.DataLoader(Images(), batch_size=16, num_workers=workers))


result = perfkit.timeit({f"{n} workers": lambda n=n: epoch(n) for n in (0, 2)}, items=64)
print(result)

# float32 against bfloat16, with the error as a column.
a = torch.randn(128, 128)
low = a.bfloat16()
result = perfkit.timeit({"float32": "a @ a", "bfloat16": "low @ low"}, columns=["error"], rtol=0.01, globals=globals())
print(result)
