// The steps of conjugate gradients, in float64. The sparse matvec is in sparse.cu.
//
// A vector kernel gives one thread one element, and leaves each block's part of two dot products in `parts`.
// A kernel of one block then adds those up into `scalars`. In host mode the host reads them and passes alpha and
// beta by value. In device mode they stay in `scalars`, and once STOPPED is set the queued updates do nothing.
#include "reduce.cuh"

enum Scalar { FIRST_SUM, SECOND_SUM, ALPHA, BETA, ITERATIONS, STOPPED };

__device__ int element() { return blockIdx.x * THREADS + threadIdx.x; }

__device__ void leave_parts(double first, double second, double* parts) {
    first = block_sum(first);
    second = block_sum(second);
    if (threadIdx.x == 0) {
        parts[2 * blockIdx.x] = first;
        parts[2 * blockIdx.x + 1] = second;
    }
}

__device__ double add_parts(const double* parts, int blocks, int which) {
    double sum = 0;
    for (int i = threadIdx.x; i < blocks; i += THREADS) sum += parts[2 * i + which];
    return block_sum(sum);
}

__device__ double precondition(const double* r, const double* inverse_diagonal, int jacobi, int i) {
    return jacobi ? r[i] * inverse_diagonal[i] : r[i];
}

// x += alpha p and r -= alpha Ap, fused with the parts of r.r and r.z.
__device__ void update(double alpha, const double* p, const double* ap, double* x, double* r,
                       const double* inverse_diagonal, int jacobi, double* parts, int n) {
    const int i = element();
    double rr = 0, rz = 0;
    if (i < n) {
        x[i] += alpha * p[i];
        r[i] -= alpha * ap[i];
        rr = r[i] * r[i];
        rz = r[i] * precondition(r, inverse_diagonal, jacobi, i);
    }
    leave_parts(rr, rz, parts);
}

__device__ void turn(double beta, const double* r, double* p, const double* inverse_diagonal, int jacobi, int n) {
    const int i = element();
    if (i < n) p[i] = precondition(r, inverse_diagonal, jacobi, i) + beta * p[i];
}

// One block takes one row.
extern "C" __global__ void dense_matvec(const double* a, const double* x, double* y, int n) {
    const double* row = a + (long long)blockIdx.x * n;
    double sum = 0;
    for (int i = threadIdx.x; i < n; i += THREADS) sum += row[i] * x[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

// r = b - Ax and p = z, fused with the parts of r.r and r.z.
extern "C" __global__ void restart(const double* b, const double* ax, double* r, double* p,
                                   const double* inverse_diagonal, int jacobi, double* parts, int n) {
    const int i = element();
    double rr = 0, rz = 0;
    if (i < n) {
        r[i] = b[i] - ax[i];
        p[i] = precondition(r, inverse_diagonal, jacobi, i);
        rr = r[i] * r[i];
        rz = r[i] * p[i];
    }
    leave_parts(rr, rz, parts);
}

extern "C" __global__ void dot(const double* u, const double* v, double* parts, int n) {
    const int i = element();
    leave_parts(i < n ? u[i] * v[i] : 0.0, 0.0, parts);
}

extern "C" __global__ void sum_parts(const double* parts, int blocks, double* scalars) {
    const double first = add_parts(parts, blocks, 0), second = add_parts(parts, blocks, 1);
    if (threadIdx.x != 0) return;
    scalars[FIRST_SUM] = first;
    scalars[SECOND_SUM] = second;
    scalars[ITERATIONS] = scalars[STOPPED] = 0;
}

// Host mode.

extern "C" __global__ void update_by_value(double alpha, const double* p, const double* ap, double* x, double* r,
                                           const double* inverse_diagonal, int jacobi, double* parts, int n) {
    update(alpha, p, ap, x, r, inverse_diagonal, jacobi, parts, n);
}

extern "C" __global__ void turn_by_value(
    double beta, const double* r, double* p, const double* inverse_diagonal, int jacobi, int n) {
    turn(beta, r, p, inverse_diagonal, jacobi, n);
}

// Device mode, in which SECOND_SUM holds r.z from one iteration to the next.

extern "C" __global__ void find_alpha(const double* parts, int blocks, double* scalars) {
    const double p_ap = add_parts(parts, blocks, 0);
    if (threadIdx.x == 0 && !scalars[STOPPED]) scalars[ALPHA] = scalars[SECOND_SUM] / p_ap;
}

extern "C" __global__ void update_from_device(const double* scalars, const double* p, const double* ap, double* x,
                                              double* r, const double* inverse_diagonal, int jacobi, double* parts, int n) {
    if (!scalars[STOPPED]) update(scalars[ALPHA], p, ap, x, r, inverse_diagonal, jacobi, parts, n);
}

extern "C" __global__ void find_beta(const double* parts, int blocks, double* scalars, double tolerance) {
    const double rr = add_parts(parts, blocks, 0), rz = add_parts(parts, blocks, 1);
    if (threadIdx.x != 0 || scalars[STOPPED]) return;
    scalars[BETA] = rz / scalars[SECOND_SUM];
    scalars[SECOND_SUM] = rz;
    scalars[ITERATIONS] += 1;
    scalars[STOPPED] = sqrt(rr) <= tolerance;
}

extern "C" __global__ void turn_from_device(
    const double* scalars, const double* r, double* p, const double* inverse_diagonal, int jacobi, int n) {
    if (!scalars[STOPPED]) turn(scalars[BETA], r, p, inverse_diagonal, jacobi, n);
}
