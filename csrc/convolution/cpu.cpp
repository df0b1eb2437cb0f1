#include <vector>

#include "common/simd.h"
#include "convolution/kernel.h"

namespace cloudhpc {
namespace {

constexpr int kTaps = kWindow * kWindow;

// The sum of pixels[i] x weights[i].
struct Products {
    const float *pixels[9], *weights[9];
    int count = 0;

    void add(const Convolution& job, const float* pixel, int tap) {
        pixels[count] = pixel;
        weights[count++] = job.weights + tap * job.inputs * job.outputs;
    }
};

template <class V> V activate(V sum, const Convolution& job, int64_t channel) {
    sum.v += V::load(job.bias + channel).v;
    return {sum.v > 0 ? sum.v : sum.v * job.slope};
}

// Hands finish(sum, row, column) the kOutputMultiple columns from `first`, a few rows by two vectors at a time.
template <class V, class Finish>
void multiply(const Convolution& job, const Products& products, int64_t first, const Finish& finish) {
    constexpr int rows = V::lanes == 16 ? 8 : 4;
    const int64_t depth = job.inputs;
    const auto place = [=](int64_t column) { return column / kPanel * depth * kPanel + column % kPanel; };
    for (int64_t column = first; column < first + kOutputMultiple; column += 2 * V::lanes) {
        for (int64_t top = 0; top < job.batch; top += rows) {
            typename V::Vector sums[rows][2] = {};
            for (int i = 0; i < products.count; ++i) {
                const float *left = products.weights[i] + place(column), *pixel = products.pixels[i] + top * depth;
                const float* right = products.weights[i] + place(column + V::lanes);
                // Deep layers' weights come from memory, so each group of rows fetches its share of the next.
                const float* coming = left + std::max(kPanel, 2 * V::lanes) * depth + top / rows * depth * (rows / 2);
                for (int64_t j = 0; j < depth; ++j) {
                    __builtin_prefetch(coming + j * (rows / 2), 0, 2);
                    const auto a = V::load(left + j * kPanel).v, b = V::load(right + j * kPanel).v;
#pragma GCC unroll 8
                    for (int r = 0; r < rows; ++r) {
                        sums[r][0] += pixel[r * depth + j] * a;
                        sums[r][1] += pixel[r * depth + j] * b;
                    }
                }
            }
#pragma GCC unroll 8
            for (int r = 0; r < rows; ++r) {
                finish(V{sums[r][0]}, top + r, column);
                finish(V{sums[r][1]}, top + r, column + V::lanes);
            }
        }
    }
}

// Where along an axis a tap reads for this output, or -1.
int source(const Convolution& job, int position, int tap) {
    const int doubled = position + 1 - tap;
    const int place = job.side <= job.input_side ? position * (job.input_side / job.side) + tap - 1
                      : doubled % 2              ? -1
                                                 : doubled / 2;
    return place < job.input_side ? place : -1;
}

void directly(const Convolution& job) {
    // Pixels vary fastest, so that they share the weights of their columns while those are in the cache.
    const int64_t pixels = job.side * job.side;
    parallel_for(job.outputs / kOutputMultiple * job.side, [&](auto width, int64_t task) {
        using V = Simd<float, width>;
        for (int64_t pixel = task * job.side % pixels, x = 0; x < job.side; ++pixel, ++x) {
            Products products;
            for (int tap = 0; tap < 9; ++tap) {
                const int row = source(job, int(task % job.side), tap / 3), column = source(job, int(x), tap % 3);
                if (row >= 0 && column >= 0)
                    products.add(job, job.input + (row * job.input_side + column) * job.batch * job.inputs, tap);
            }
            float* out = job.output + pixel * job.batch * job.outputs;
            multiply<V>(job, products, task / job.side * kOutputMultiple, [&](V sum, int64_t row, int64_t column) {
                activate(sum, job, column).store(out + row * job.outputs + column);
            });
        }
    });
}

// Lavin and Gray's transforms for the points 0, 1, -1, 2, -2 and infinity, along one axis.
template <class T> void spread(T* d, int step) {
    const T d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], d5 = d[5 * step];
    const T even = d4 - 4 * d2, odd = d3 - 4 * d1, near = d4 - d2, far = d3 - d1;
    d[0] = 4 * d0 - 5 * d2 + d4;
    d[step] = even + odd;
    d[2 * step] = even - odd;
    d[3 * step] = near + 2 * far;
    d[4 * step] = near - 2 * far;
    d[5 * step] = 4 * d1 - 5 * d3 + d5;
}

template <class T> void gather(T* m, int step) {
    const T near_sum = m[step] + m[2 * step], near_gap = m[step] - m[2 * step];
    const T far_sum = m[3 * step] + m[4 * step], far_gap = m[3 * step] - m[4 * step];
    m[0] += near_sum + far_sum;
    m[step] = near_gap + 2 * far_gap;
    m[2 * step] = near_sum + 4 * far_sum;
    m[3 * step] = near_gap + 8 * far_gap + m[5 * step];
}

void winograd_tile(const Convolution& job, int top, int left) {
    // The padding keeps the 36 planes out of each other's cache sets.
    const int64_t in_size = job.batch * job.inputs, out_size = job.batch * job.outputs;
    const int64_t in_pitch = in_size + 16, out_pitch = out_size + 16;
    thread_local std::vector<Simd<float, 64>> scratch;
    scratch.resize(std::max<size_t>(scratch.size(), kTaps * (in_pitch + out_pitch) / 16));
    float *spread_in = reinterpret_cast<float*>(scratch.data()), *multiplied = spread_in + kTaps * in_pitch;

    parallel_for(job.batch / kBatchMultiple, [&](auto width, int64_t part) {
        using V = Simd<float, width>;
        const int64_t size = kBatchMultiple * job.inputs;
        for (int64_t i = part * size; i < (part + 1) * size; i += V::lanes) {
            typename V::Vector d[kTaps];
#pragma GCC unroll 6
            for (int y = 0; y < kWindow; ++y) {
#pragma GCC unroll 6
                for (int x = 0; x < kWindow; ++x) {
                    const unsigned row = top + y - 1, column = left + x - 1, side = job.side;
                    const bool inside = row < side && column < side;
                    d[y * kWindow + x] = (inside ? V::load(job.input + (row * side + column) * in_size + i) : V{}).v;
                }
                spread(d + y * kWindow, 1);
            }
#pragma GCC unroll 6
            for (int x = 0; x < kWindow; ++x) {
                spread(d + x, kWindow);
                for (int tap = x; tap < kTaps; tap += kWindow) V{d[tap]}.store(spread_in + tap * in_pitch + i);
            }
        }
    });
    parallel_for(kTaps, [&](auto width, int64_t tap) {
        using V = Simd<float, width>;
        Products products;
        products.add(job, spread_in + tap * in_pitch, int(tap));
        float* out = multiplied + tap * out_pitch;
        for (int64_t first = 0; first < job.outputs; first += kOutputMultiple)
            multiply<V>(job, products, first,
                        [&](V sum, int64_t row, int64_t column) { sum.store(out + row * job.outputs + column); });
    });
    parallel_for(job.batch, [&](auto width, int64_t row) {
        using V = Simd<float, width>;
        for (int64_t channel = 0, i = row * job.outputs; channel < job.outputs; channel += V::lanes, i += V::lanes) {
            typename V::Vector m[kTaps];
#pragma GCC unroll 6
            for (int x = 0; x < kWindow; ++x) {
                for (int tap = x; tap < kTaps; tap += kWindow) m[tap] = V::load(multiplied + tap * out_pitch + i).v;
                gather(m + x, kWindow);
            }
#pragma GCC unroll 4
            for (int y = 0; y < kTile; ++y) {
                gather(m + y * kWindow, 1);
                float* out = job.output + ((top + y) * job.side + left) * out_size + i;
                for (int x = 0; x < kTile; ++x) activate(V{m[y * kWindow + x]}, job, channel).store(out + x * out_size);
            }
        }
    });
}

}  // namespace

void run_cpu(const Convolution& job) {
    if (!job.winograd) return directly(job);
    // A map of one tile has its threads within the tile instead.
    const int across = job.side / kTile;
#pragma omp parallel for schedule(dynamic) if (across > 1)
    for (int tile = 0; tile < across * across; ++tile) winograd_tile(job, tile / across * kTile, tile % across * kTile);
}

}  // namespace cloudhpc
