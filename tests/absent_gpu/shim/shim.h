// Runs a CUDA kernel on the host. A block's threads are coroutines that run in turn from barrier to barrier, so a
// missing barrier gives a wrong result every time. Blocks run one after another, and shared memory is static.
// This checks arithmetic, indexing and argument sizes; not warp intrinsics, races within a phase, or launch limits.
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __shared__ static

struct Dim { unsigned x, y, z; };
static Dim threadIdx, blockIdx, blockDim, gridDim;

inline float rsqrtf(float x) { return 1 / sqrtf(x); }

namespace shim {

constexpr int MAX_THREADS = 1024, STACK_BYTES = 1 << 15;
static char stacks[MAX_THREADS][STACK_BYTES];
static jmp_buf scheduler, threads[MAX_THREADS];
static int current, started;
static bool returned;
static void (*body)();

// Not swapcontext, whose system call at every switch would take most of the tests' time.
inline void yield() {
    if (!_setjmp(threads[current])) _longjmp(scheduler, 1);
}

inline void serve_blocks() {
    for (;;) {
        body();
        returned = true;
        yield();
    }
}

inline void resume_current() {
    if (_setjmp(scheduler)) return;
    if (current < started) _longjmp(threads[current], 1);
    ucontext_t fresh;
    getcontext(&fresh);
    fresh.uc_stack = {stacks[started++], 0, STACK_BYTES};
    makecontext(&fresh, serve_blocks, 0);
    setcontext(&fresh);
}

// False if some threads returned while others waited at a barrier.
inline bool run_block(int count) {
    int finished = 0;
    while (!finished) {
        for (current = 0; current < count; ++current) {
            threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y, current / blockDim.x / blockDim.y};
            returned = false;
            resume_current();
            finished += returned;
        }
    }
    if (finished < count) started = 0;  // those that wait are abandoned
    return finished == count;
}

enum Outcome { DONE, WRONG_ARGUMENTS, TOO_MANY_THREADS, DIVERGENT_BARRIER };

template <typename... Parameters, unsigned long... I>
void unpack(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
}

template <typename... Parameters>
Outcome launch(void (*kernel)(Parameters...), const Dim* geometry, void** arguments, const int* sizes, int count) {
    int i = 0;
    if (count != sizeof...(Parameters) || !((sizes[i++] == sizeof(Parameters)) && ...)) return WRONG_ARGUMENTS;
    static decltype(kernel) function;
    static void** values;
    function = kernel, values = arguments;
    body = [] { unpack(function, values, std::index_sequence_for<Parameters...>()); };
    gridDim = geometry[0], blockDim = geometry[1];
    const int per_block = blockDim.x * blockDim.y * blockDim.z;
    if (per_block > MAX_THREADS) return TOO_MANY_THREADS;
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
                if (!run_block(per_block)) return DIVERGENT_BARRIER;
    return DONE;
}

}  // namespace shim

inline void __syncthreads() { shim::yield(); }

// Counted, so that a kernel can take a known time on the simulated device.
long shim_steps;
#define fmaf(a, b, c) (++shim_steps, (a) * (b) + (c))
