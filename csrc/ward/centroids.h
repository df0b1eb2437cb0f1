// Squared Ward distances in float64, from the clusters' centroids.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/simd.h"

namespace cloudhpc {

// A cluster lives in the slot of one of its points. Its centroid is kept as an offset from that point,
// which loses no digits far from the origin and costs a single point no memory.
template <class T> class Centroids {
  public:
    Centroids(const T* points, int64_t count, int64_t dims)
        : points_(points), dims_(dims), sizes_(count, 1), twins_(count), offsets_(count), zeros_(dims) {
        std::unordered_map<std::string_view, int> seen;
        for (int i = 0; i < count; ++i) {
            const std::string_view bytes(reinterpret_cast<const char*>(point(i)), dims * sizeof(T));
            twins_[i] = seen.emplace(bytes, i).first->second;
        }
    }

    int size(int slot) const { return sizes_[slot]; }
    int first_twin(int slot) const { return twins_[slot]; }  // the first point equal to this slot's own

    double squared_distance(int a, int b) const {
        const T *p = point(a), *q = point(b);
        const double *u = offset(a), *v = offset(b);
        const int64_t dims = dims_;
        double total;
        vectorised([&](auto) {
            double sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
            for (int64_t j = 0; j < dims; ++j) {
                const double difference = (double(p[j]) - q[j]) + (u[j] - v[j]);
                sum += difference * difference;
            }
            total = sum;
        });
        return total * (2.0 * sizes_[a] * sizes_[b] / (sizes_[a] + sizes_[b]));
    }

    void merge(int gone, int kept) {
        const double share = double(sizes_[gone]) / (sizes_[gone] + sizes_[kept]);
        offsets_[kept].resize(dims_);
        const T *p = point(gone), *q = point(kept);
        const double* u = offset(gone);
        double* v = offsets_[kept].data();
        for (int64_t j = 0; j < dims_; ++j) v[j] += share * ((double(p[j]) - q[j]) + (u[j] - v[j]));
        sizes_[kept] += sizes_[gone];
        offsets_[gone] = std::vector<double>();
    }

  private:
    const T* point(int slot) const { return points_ + slot * dims_; }
    const double* offset(int slot) const { return (offsets_[slot].empty() ? zeros_ : offsets_[slot]).data(); }

    const T* points_;
    int64_t dims_;
    std::vector<int> sizes_, twins_;
    std::vector<std::vector<double>> offsets_;
    std::vector<double> zeros_;
};

}  // namespace cloudhpc
