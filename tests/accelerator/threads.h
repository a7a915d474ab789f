// Runs a CUDA kernel's source on the CPU: one thread for each CUDA thread, and one block at a time.
#include <math.h>
#include <pthread.h>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
#define __expf expf

struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx;
static pthread_barrier_t block_barrier, warp_barriers[THREADS / 32];

inline void __syncthreads() { pthread_barrier_wait(&block_barrier); }
inline float __int_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float widen(unsigned short half) { return __builtin_bit_cast(_Float16, half); }
#if HALF
inline unsigned short narrow(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
#endif

// Two arrays take turns, so one barrier for each shuffle is enough.
inline float __shfl_xor_sync(unsigned, float value, int apart) {
    static float offered[2][THREADS];
    static thread_local int turn;
    turn ^= 1;
    offered[turn][threadIdx.x] = value;
    pthread_barrier_wait(&warp_barriers[threadIdx.x / 32]);
    return offered[turn][threadIdx.x ^ apart];
}

#include KERNEL

struct Launch { unsigned thread, blocks; void *packed, *sample, *context; };

static void* run_thread(void* given) {
    const Launch& launch = *static_cast<Launch*>(given);
    threadIdx.x = launch.thread;
    for (blockIdx.x = 0; blockIdx.x < launch.blocks; ++blockIdx.x) {
        prob_sparse((Stored*)launch.packed, (int*)launch.sample, (Stored*)launch.context);
        __syncthreads();
    }
    return nullptr;
}

extern "C" int launch(unsigned blocks, unsigned threads, void* packed, void* sample, void* context) {
    if (threads != THREADS) return 1;
    pthread_barrier_init(&block_barrier, nullptr, THREADS);
    for (auto& barrier : warp_barriers) pthread_barrier_init(&barrier, nullptr, 32);
    Launch launches[THREADS];
    pthread_t running[THREADS];
    for (unsigned thread = 0; thread < THREADS; ++thread) {
        launches[thread] = {thread, blocks, packed, sample, context};
        pthread_create(&running[thread], nullptr, run_thread, &launches[thread]);
    }
    for (pthread_t thread : running) pthread_join(thread, nullptr);
    return 0;
}

#ifdef SANITISED
// Exact-size blocks on the heap, so that a sanitiser sees any access past their ends.
int main() {
    Stored *packed = new Stored[LENGTH * ROW], *context = new Stored[LENGTH * FEATURES];
    int* sample = new int[SAMPLES];
    for (int at = 0; at < LENGTH * ROW; ++at) packed[at] = narrow(at == 5 ? NAN : sinf(at));
    for (int at = 0; at < SAMPLES; ++at) sample[at] = 7919 * at - 1;
    const int failed = launch(HEADS, THREADS, packed, sample, context);
    delete[] packed, delete[] context, delete[] sample;
    return failed;
}
#endif
