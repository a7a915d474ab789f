// ProbSparse attention in one kernel. One block serves one head of one batch row.
//
// packed:  (batch, LENGTH, 3, HEADS, HEAD_WIDTH), the queries, keys and values
// sample:  (SAMPLES), positions of the keys that score the queries
// context: (batch, LENGTH, HEADS, HEAD_WIDTH)
//
// The sizes are macros, set by KernelPlan. All arithmetic is float32, also when HALF stores float16. The file includes
// no header, so NVRTC needs no include path.

#if HALF
typedef unsigned short Stored;
#ifdef __CUDA_ARCH__
__device__ inline float widen(Stored half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}
__device__ inline Stored narrow(float value) {
    Stored half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}
#endif
#else
typedef float Stored;
__device__ inline float widen(Stored value) { return value; }
__device__ inline Stored narrow(float value) { return value; }
#endif

__device__ constexpr int least(int a, int b) { return a < b ? a : b; }
__device__ constexpr int power_of_two_from(int n) { return n <= 1 ? 1 : 2 * power_of_two_from((n + 1) / 2); }

constexpr int FEATURES = HEADS * HEAD_WIDTH;
constexpr int ROW = 3 * FEATURES;
// A head's row is read in pieces, each with one load.
constexpr int PIECE = HEAD_WIDTH % 4 == 0 ? 4 : 1;
constexpr int PIECES = HEAD_WIDTH / PIECE;
#define MINUS_INFINITY __int_as_float(0xff800000)

struct alignas(PIECE * sizeof(Stored)) Piece {
    Stored at[PIECE];
};

__device__ inline Piece piece_of(const Stored* rows, int position, int piece) {
    return reinterpret_cast<const Piece*>(rows + position * ROW)[piece];
}

// A query's score is its largest product with a sampled key, less the sum of those products over LENGTH.
__device__ inline void score_queries(const Stored* queries, const Stored* keys, const int* sampled, float* scores) {
    constexpr int TILE = least(SAMPLES, 32);
    for (int position = threadIdx.x; position < LENGTH; position += THREADS) {
        float largest = MINUS_INFINITY, sum = 0;
#pragma unroll 1
        for (int first = 0; first < SAMPLES; first += TILE) {
            float products[TILE] = {};
#pragma unroll 1
            for (int piece = 0; piece < PIECES; ++piece) {
                const Piece query = piece_of(queries, position, piece);
#pragma unroll
                for (int s = 0; s < TILE; ++s) {
                    const Piece key = piece_of(keys, sampled[least(first + s, SAMPLES - 1)], piece);
#pragma unroll
                    for (int i = 0; i < PIECE; ++i) products[s] += widen(query.at[i]) * widen(key.at[i]);
                }
            }
#pragma unroll
            for (int s = 0; s < TILE; ++s) {
                if (first + s < SAMPLES) {
                    largest = fmaxf(largest, products[s]);
                    sum += products[s];
                }
            }
        }
        const float score = largest - sum / LENGTH;
        // NaN has no order, and would leave some of `chosen` unwritten.
        scores[position] = score == score ? score : MINUS_INFINITY;
    }
}

// Each query counts those ahead of it. The earlier query wins a tie, so every rank is taken exactly once.
__device__ inline void select_queries(const float* scores, int* chosen) {
    for (int position = threadIdx.x; position < LENGTH; position += THREADS) {
        const float own = scores[position];
        int rank = 0;
#pragma unroll 8
        for (int other = 0; other < LENGTH; ++other) {
            rank += scores[other] > own || (scores[other] == own && other < position);
        }
        if (rank < SELECTED) chosen[rank] = position;
    }
}

// Every row gets the mean of the values that it may see. A thread takes one column over one stretch of rows.
__device__ inline void write_means(const Stored* values, float* sums, Stored* context) {
    constexpr int COLUMNS = least(power_of_two_from(HEAD_WIDTH), THREADS);
    constexpr int STRETCHES = THREADS / COLUMNS;
    constexpr int ROWS = (LENGTH + STRETCHES - 1) / STRETCHES;
    const int lane = threadIdx.x % COLUMNS, stretch = threadIdx.x / COLUMNS;
    for (int first = 0; first < HEAD_WIDTH; first += COLUMNS) {
        const int column = first + lane, start = stretch * ROWS;
        const int stop = column < HEAD_WIDTH ? least(start + ROWS, LENGTH) : 0;
        float sum = 0;
#pragma unroll 8
        for (int position = start; position < stop; ++position) sum += widen(values[position * ROW + column]);
        sums[threadIdx.x] = sum;
        __syncthreads();
        sum = 0;
        for (int other = 0; other < (MASKED ? stretch : STRETCHES); ++other) sum += sums[other * COLUMNS + lane];
#pragma unroll 8
        for (int position = start; position < stop; ++position) {
            if (MASKED) sum += widen(values[position * ROW + column]);
            context[position * FEATURES + column] = narrow(sum / (MASKED ? position + 1 : LENGTH));
        }
        __syncthreads();
    }
}

// Softmax attention for the chosen queries, in one pass over the keys. A group of lanes shares one query, each lane
// holding some of its pieces. Idle lanes go through the same loops, because a shuffle needs the whole warp.
__device__ inline void attend(
    const Stored* queries, const Stored* keys, const Stored* values, const int* chosen, Stored* context) {
    constexpr int LANES = least(power_of_two_from(PIECES), 32);
    constexpr int OWN = (PIECES + LANES - 1) / LANES;
    // Several keys at a time hide the wait for memory, where registers allow.
    constexpr int STEP = OWN * PIECE <= 4 ? 8 : OWN * PIECE <= 16 ? 2 : 1;
    const int lane = threadIdx.x % LANES;
#pragma unroll 1
    for (int first = 0; first < SELECTED; first += THREADS / LANES) {
        const int rank = first + threadIdx.x / LANES;
        const int position = chosen[least(rank, SELECTED - 1)];
        const int last_seen = MASKED ? position : LENGTH - 1;

        float query[OWN][PIECE], result[OWN][PIECE] = {};
#pragma unroll
        for (int own = 0; own < OWN; ++own) {
            const int piece = own * LANES + lane;
            const Piece stored = piece_of(queries, position, least(piece, PIECES - 1));
            const float scale = piece < PIECES ? 1 / sqrtf(HEAD_WIDTH) : 0;
#pragma unroll
            for (int i = 0; i < PIECE; ++i) query[own][i] = widen(stored.at[i]) * scale;
        }

        float largest = MINUS_INFINITY, total = 0;
#pragma unroll 1
        for (int start = 0; start < LENGTH; start += STEP) {
            float logits[STEP] = {};
            const float before = largest;
#pragma unroll
            for (int s = 0; s < STEP; ++s) {
#pragma unroll
                for (int own = 0; own < OWN; ++own) {
                    const Piece key = piece_of(keys, least(start + s, LENGTH - 1), least(own * LANES + lane, PIECES - 1));
#pragma unroll
                    for (int i = 0; i < PIECE; ++i) logits[s] += query[own][i] * widen(key.at[i]);
                }
            }
#pragma unroll
            for (int s = 0; s < STEP; ++s) {
#pragma unroll
                for (int apart = LANES / 2; apart > 0; apart /= 2) {
                    logits[s] += __shfl_xor_sync(0xffffffff, logits[s], apart);
                }
                if (start + s > last_seen) logits[s] = MINUS_INFINITY;
                largest = fmaxf(largest, logits[s]);
            }
            // Every query sees key 0, so `largest` is finite from the first step on.
            const float fading = __expf(before - largest);
            total *= fading;
#pragma unroll
            for (int s = 0; s < STEP; ++s) {
                const float weight = __expf(logits[s] - largest);
                total += weight;
#pragma unroll
                for (int own = 0; own < OWN; ++own) {
                    const Piece value =
                        piece_of(values, least(start + s, LENGTH - 1), least(own * LANES + lane, PIECES - 1));
#pragma unroll
                    for (int i = 0; i < PIECE; ++i) {
                        result[own][i] = result[own][i] * (s == 0 ? fading : 1) + weight * widen(value.at[i]);
                    }
                }
            }
        }

#pragma unroll
        for (int own = 0; own < OWN; ++own) {
            const int piece = own * LANES + lane;
            if (rank < SELECTED && piece < PIECES) {
                Piece stored;
#pragma unroll
                for (int i = 0; i < PIECE; ++i) stored.at[i] = narrow(result[own][i] / total);
                reinterpret_cast<Piece*>(context + position * FEATURES)[piece] = stored;
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    prob_sparse(const Stored* __restrict__ packed, const int* __restrict__ sample, Stored* __restrict__ context) {
    __shared__ float scores[LENGTH];
    __shared__ float sums[THREADS];
    __shared__ int sampled[SAMPLES];
    __shared__ int chosen[SELECTED];

    const long long row = blockIdx.x / HEADS;
    const int column = blockIdx.x % HEADS * HEAD_WIDTH;
    const Stored* queries = packed + row * LENGTH * ROW + column;
    const Stored *keys = queries + FEATURES, *values = keys + FEATURES;
    context += row * LENGTH * FEATURES + column;

    // While it builds an engine, TensorRT may run a plugin on arbitrary inputs.
    for (int s = threadIdx.x; s < SAMPLES; s += THREADS) sampled[s] = (unsigned)sample[s] % LENGTH;
    __syncthreads();
    score_queries(queries, keys, sampled, scores);
    __syncthreads();
    select_queries(scores, chosen);
    // It ends with a barrier, so `chosen` is complete and the chosen rows are overwritten after their means.
    write_means(values, sums, context);
    attend(queries, keys, values, chosen, context);
}
