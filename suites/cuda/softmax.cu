// Softmax of each row of a row-major float32 matrix. One block takes one row.
#include "reduce.cuh"

extern "C" __global__ void softmax(const float* x, float* y, int width) {
    x += (long long)blockIdx.x * width;
    y += (long long)blockIdx.x * width;

    // Subtracting the largest element keeps the exponentials in range.
    float largest = x[0];
    for (int i = threadIdx.x; i < width; i += THREADS) largest = fmaxf(largest, x[i]);
    largest = block_max(largest);

    float sum = 0;
    for (int i = threadIdx.x; i < width; i += THREADS) sum += expf(x[i] - largest);
    sum = block_sum(sum);

    for (int i = threadIdx.x; i < width; i += THREADS) y[i] = expf(x[i] - largest) / sum;
}
