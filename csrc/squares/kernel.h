// Reads squares straight from a plane of stored values, so that no granule becomes floats as a whole.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "common/simd.h"

namespace cloudhpc {

// value = scale * (stored - offset), where low <= stored <= high and stored != fill.
struct Packing {
    double scale, offset, low, high, fill;
};

template <class T> struct Squares {
    const T* plane;
    int64_t pitch;
    const int64_t* corners;  // (count, 2): each square's first row and column
    int64_t count;
    int size;
    Packing packing;

    const T* row(int64_t square, int y) const {
        return plane + (corners[2 * square] + y) * pitch + corners[2 * square + 1];
    }
};

// Every stored type converts to float exactly, so one comparison serves them all. NaN is never valid.
struct Validity {
    float low, high, fill;

    explicit Validity(const Packing& p) : low(float(p.low)), high(float(p.high)), fill(float(p.fill)) {}
    bool operator()(float stored) const { return (stored >= low) & (stored <= high) & (stored != fill); }
};

// Area-averages each square by `factor` into out(square, y, x), and clears valid[square] at any bad pixel.
template <class T> void shrink(const Squares<T>& squares, int factor, float* out, int64_t out_stride, bool* valid) {
    const int size = squares.size, small = size / factor;
    const double scale = squares.packing.scale, offset = squares.packing.offset, share = 1.0 / (factor * factor);
    parallel_for(squares.count, [&](auto, int64_t square) {
        const Validity is_valid(squares.packing);
        std::vector<double> storage(size);
        double* columns = storage.data();
        int good = 0;
        for (int y = 0; y < small; ++y) {
            std::fill_n(columns, size, 0.0);
            for (int part = 0; part < factor; ++part) {
                const T* row = squares.row(square, y * factor + part);
#pragma omp simd reduction(+ : good)
                for (int x = 0; x < size; ++x) {
                    good += is_valid(row[x]);
                    columns[x] += row[x];
                }
            }
            float* line = out + square * out_stride + int64_t(y) * small;
            const auto write_line = [&](auto step) {
                for (int x = 0; x < small; ++x) {
                    double sum = 0;
                    for (int part = 0; part < step; ++part) sum += columns[x * step + part];
                    line[x] = float(scale * (sum * share - offset));
                }
            };
            // The usual factors vectorise once they are constants.
            factor == 1 ? write_line(Width<1>{}) : factor == 2 ? write_line(Width<2>{}) : write_line(factor);
        }
        if (good != size * size) valid[square] = false;
    });
}

// out(square) = the valid pixels' count, mean and standard deviation. T has at most 16 bits.
template <class T> void moments(const Squares<T>& squares, double* out) {
    const int size = squares.size;
    parallel_for(squares.count, [&](auto, int64_t square) {
        const Validity is_valid(squares.packing);
        int count = 0;
        int64_t sum = 0, squared = 0;
        for (int y = 0; y < size; ++y) {
            const T* row = squares.row(square, y);
            int row_sum = 0;
            for (int x = 0; x < size; ++x) {
                const int good = is_valid(row[x]), value = row[x] & -good;
                count += good;
                row_sum += value;
                squared += uint32_t(value) * uint32_t(value);
            }
            sum += row_sum;
        }
        const double mean = double(sum) / count, variance = double(squared) / count - mean * mean;
        out[3 * square] = count;
        out[3 * square + 1] = squares.packing.scale * (mean - squares.packing.offset);
        out[3 * square + 2] = std::abs(squares.packing.scale) * std::sqrt(variance < 0 ? 0 : variance);
    });
}

}  // namespace cloudhpc
