"""chain.cu, in Triton."""

import triton
import triton.language as tl


@triton.jit
def chain(out, factor, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    value = offsets.to(tl.float32)
    for _ in range(100000):
        value = value * factor + 1.0
    tl.store(out + offsets, value)
