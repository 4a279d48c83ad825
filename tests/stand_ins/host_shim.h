// Enough of CUDA to run a kernel's own source on the CPU.
//
// Blocks run one after another, in a scattered order. The threads of a block are fibers: each runs, also in
// a scattered order, until it ends or reaches a barrier, so a missing barrier gives a wrong result.

#include <ucontext.h>

#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

struct Index { unsigned x; };
static Index blockIdx, blockDim, threadIdx;

// Fibers change only at barriers, so these are atomic.
template <class T> T atomicMin(T* at, T value) { return std::exchange(*at, value < *at ? value : *at); }
template <class T> T atomicOr(T* at, T value) { return std::exchange(*at, *at | value); }

namespace shim {

struct Fiber { ucontext_t context; unsigned thread; char stack[1 << 15]; };

static Fiber fibers[1024], *current;
static ucontext_t scheduler;
static std::function<void()> body;
static std::vector<Fiber*> waiting;
static unsigned started, ended;

static unsigned scattered(unsigned n, unsigned count) { return (n * 2147483647ull + count / 3) % count; }

// One fiber takes thread after thread, until one of them has to wait.
static void run_threads() {
    while (started < blockDim.x) {
        threadIdx.x = current->thread = scattered(started++, blockDim.x);
        body();
        ++ended;
    }
}

// False if only some threads reach a barrier, which CUDA leaves undefined.
static bool run_block() {
    started = ended = 0;
    for (current = fibers; started < blockDim.x; ++current) {
        getcontext(&current->context);
        current->context.uc_stack = {current->stack, 0, sizeof current->stack};
        current->context.uc_link = &scheduler;
        makecontext(&current->context, run_threads, 0);
        swapcontext(&scheduler, &current->context);
    }
    while (!waiting.empty()) {
        auto released = std::exchange(waiting, {});
        if (ended) return false;
        for (Fiber* fiber : released) {
            current = fiber;
            threadIdx.x = fiber->thread;
            swapcontext(&scheduler, &fiber->context);
        }
    }
    return true;
}

// How the launcher describes an argument: the size of a number, or minus that of an array's items.
template <class T> constexpr int width = (std::is_pointer_v<T> ? -1 : 1) * (int)sizeof(std::remove_pointer_t<T>);

template <class... T, std::size_t... n>
void call(void (*kernel)(T...), void** arguments, std::index_sequence<n...>) { kernel(*(T*)arguments[n]...); }

// 0: done. 1: the arguments are not what the kernel declares. 2: a barrier was missed.
template <class... T>
int launch(void (*kernel)(T...), unsigned blocks, unsigned threads, void** arguments, int* widths, int count) {
    if (std::vector<int>(widths, widths + count) != std::vector<int>{width<T>...}) return 1;
    body = [=] { call(kernel, arguments, std::index_sequence_for<T...>()); };
    blockDim.x = threads;
    for (unsigned block = 0; block < blocks; ++block) {
        blockIdx.x = scattered(block, blocks);
        if (!run_block()) return 2;
    }
    return 0;
}

}  // namespace shim

static void __syncthreads() {
    shim::waiting.push_back(shim::current);
    swapcontext(&shim::current->context, &shim::scheduler);
}

#define EXPORT(kernel) \
    extern "C" int launch_##kernel(unsigned blocks, unsigned threads, void** arguments, int* widths, int count) { \
        return shim::launch(kernel, blocks, threads, arguments, widths, count); \
    }
