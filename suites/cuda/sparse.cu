// A CSR matrix times a dense vector or matrix. Compile with -DDOUBLE for float64.
#ifdef DOUBLE
using Element = double;
#else
using Element = float;
#endif

// One thread takes one row.
extern "C" __global__ void spmv(
    const int* row_starts, const int* columns, const Element* values, const Element* x, Element* y, int rows) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    Element sum = 0;
    for (int i = row_starts[row]; i < row_starts[row + 1]; ++i) sum += values[i] * x[columns[i]];
    y[row] = sum;
}

// One thread takes one element of y. Neighbours share a row, so their reads of the row-major x coalesce.
extern "C" __global__ void spmm(
    const int* row_starts, const int* columns, const Element* values, const Element* x, Element* y, int rows, int width) {
    const long long element = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long row = element / width, column = element % width;
    if (row >= rows) return;
    Element sum = 0;
    for (int i = row_starts[row]; i < row_starts[row + 1]; ++i) sum += values[i] * x[(long long)columns[i] * width + column];
    y[element] = sum;
}
