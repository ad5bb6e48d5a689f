// c (m x n) = a (m x k) times b (k x n), row-major, summed in float. Compile with -DHALF for float16.
// One thread computes one element, in blocks of TILE x TILE.
#ifdef HALF
#include <cuda_fp16.h>
using Element = __half;
#else
using Element = float;
#endif

constexpr int TILE = 16;

// Every thread reads its own row and column from global memory.
extern "C" __global__ void gemm_naive(const Element* a, const Element* b, Element* c, int m, int n, int k) {
    const long long row = blockIdx.y * TILE + threadIdx.y;
    const long long column = blockIdx.x * TILE + threadIdx.x;
    if (row >= m || column >= n) return;
    float sum = 0;
    for (long long i = 0; i < k; ++i) sum += float(a[row * k + i]) * float(b[i * n + column]);
    c[row * n + column] = Element(sum);
}

// The block loads one tile of each matrix into shared memory, and uses every value TILE times.
extern "C" __global__ void gemm_tiled(const Element* a, const Element* b, Element* c, int m, int n, int k) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y;
    const long long row = blockIdx.y * TILE + y;
    const long long column = blockIdx.x * TILE + x;
    float sum = 0;
    for (long long start = 0; start < k; start += TILE) {
        // Threads beyond the edge stay, to load zeros and to meet the others at the barriers.
        a_tile[y][x] = row < m && start + x < k ? float(a[row * k + start + x]) : 0.0f;
        b_tile[y][x] = column < n && start + y < k ? float(b[(start + y) * n + column]) : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE; ++i) sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = Element(sum);
}
