import triton
import triton.language as tl


@triton.jit
def softmax(x, y, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + offsets)
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + offsets, powers / tl.sum(powers, axis=0))
