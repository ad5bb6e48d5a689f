// Its time is proportional to its count of steps, which check.py edits. Its result is 2 for any large count.
extern "C" __global__ void chain(float* out, float factor) {
    float value = threadIdx.x;
    for (int step = 0; step < 100000; ++step) value = fmaf(value, factor, 1.0f);
    out[blockIdx.x * blockDim.x + threadIdx.x] = value;
}
