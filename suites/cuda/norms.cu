// Normalisations of each row of a row-major float32 matrix. One block takes one row.
#include "reduce.cuh"

constexpr float EPSILON = 1e-5f;

// One over the root of the row's mean square about `centre`.
__device__ float inverse_spread(const float* row, int width, float centre) {
    float squares = 0;
    for (int i = threadIdx.x; i < width; i += THREADS) squares += (row[i] - centre) * (row[i] - centre);
    return rsqrtf(block_sum(squares) / width + EPSILON);
}

__device__ float row_mean(const float* row, int width) {
    float sum = 0;
    for (int i = threadIdx.x; i < width; i += THREADS) sum += row[i];
    return block_sum(sum) / width;
}

// A number in [0, 1) that depends only on its arguments, so that no generator state has to be stored.
__device__ float uniform(unsigned long long seed, unsigned long long index) {
    unsigned long long bits = (seed << 40) + index;
    for (int round = 0; round < 3; ++round) bits = (bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ull;
    return (bits >> 40) / 16777216.0f;
}

extern "C" __global__ void rms_norm(const float* x, const float* weight, float* y, int width) {
    const long long start = (long long)blockIdx.x * width;
    const float scale = inverse_spread(x + start, width, 0);
    for (int i = threadIdx.x; i < width; i += THREADS) y[start + i] = x[start + i] * scale * weight[i];
}

extern "C" __global__ void layer_norm(const float* x, const float* weight, const float* bias, float* y, int width) {
    const long long start = (long long)blockIdx.x * width;
    const float mean = row_mean(x + start, width);
    const float scale = inverse_spread(x + start, width, mean);
    for (int i = threadIdx.x; i < width; i += THREADS) y[start + i] = (x[start + i] - mean) * scale * weight[i] + bias[i];
}

// Fusing the two saves writing and reading the whole matrix in between.
extern "C" __global__ void layer_norm_dropout(
    const float* x, const float* weight, const float* bias, float* y, int width, float rate, int seed) {
    const long long start = (long long)blockIdx.x * width;
    const float mean = row_mean(x + start, width);
    const float scale = inverse_spread(x + start, width, mean);
    for (int i = threadIdx.x; i < width; i += THREADS) {
        const float normalised = (x[start + i] - mean) * scale * weight[i] + bias[i];
        y[start + i] = uniform(seed, start + i) < rate ? 0.0f : normalised / (1 - rate);
    }
}
