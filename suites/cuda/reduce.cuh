// Reductions over one thread block. Every thread must call them, and every thread gets the result.
#pragma once

constexpr int THREADS = 256;  // per block, in every kernel that reduces

template <typename T, typename Combine>
__device__ T block_reduce(T value, Combine combine) {
    __shared__ T slots[THREADS];
    slots[threadIdx.x] = value;
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) slots[threadIdx.x] = combine(slots[threadIdx.x], slots[threadIdx.x + half]);
        __syncthreads();
    }
    const T result = slots[0];
    __syncthreads();  // the next reduction writes the same slots
    return result;
}

template <typename T>
__device__ T block_sum(T value) {
    return block_reduce(value, [](T a, T b) { return a + b; });
}

template <typename T>
__device__ T block_max(T value) {
    return block_reduce(value, [](T a, T b) { return a > b ? a : b; });
}
