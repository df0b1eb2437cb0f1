// In a few dimensions, working a row of bounds out from the centroids is quicker than fetching it.
#pragma once

#include <cmath>
#include <vector>

#include "common/simd.h"
#include "ward/bounds.h"

namespace cloudhpc {

constexpr int64_t kFewDimensions = 8;

// The live clusters' centroids, from the first point and times `scale`, which keeps them within 1.
class Coordinates {
  public:
    template <class T> Coordinates(const T* points, int count, int64_t dims, double scale) : exact_(dims), rounded_(dims) {
        for (int64_t j = 0; j < dims; ++j) {
            for (int i = 0; i < count; ++i) exact_[j].push_back((double(points[i * dims + j]) - points[j]) * scale);
            rounded_[j].assign(exact_[j].begin(), exact_[j].end());
        }
    }

    void write_bounds(int own, const std::vector<float>& cluster_sizes, Code* row) const {
        constexpr int span = 512;
        constexpr float slack = 1.3e-7f;  // two roundings, and their difference's
        vectorised([&](auto) {
            const float size = cluster_sizes[own];
            for (int start = 0, live = int(cluster_sizes.size()); start < live; start += span) {
                const int count = std::min(span, live - start);
                float squared[span] = {};
                for (const std::vector<float>& axis : rounded_) {
                    const float *places = &axis[start], centre = axis[own];
#pragma omp simd
                    for (int i = 0; i < count; ++i) {
                        const float gap = std::abs(places[i] - centre) - slack;
                        squared[i] += gap > 0 ? gap * gap : 0;
                    }
                }
                const float* sizes = &cluster_sizes[start];
                Code* bounds = row + start;
#pragma omp simd
                for (int i = 0; i < count; ++i) bounds[i] = encode(squared[i] * 1.9999f * size * sizes[i] / (size + sizes[i]));
            }
        });
    }

    void merge(int gone, int kept, double share) {
        for (size_t j = 0; j < exact_.size(); ++j) {
            rounded_[j][kept] = float(exact_[j][kept] += share * (exact_[j][gone] - exact_[j][kept]));
            exact_[j].erase(exact_[j].begin() + gone);
            rounded_[j].erase(rounded_[j].begin() + gone);
        }
    }

  private:
    std::vector<std::vector<double>> exact_;  // (dimension, position)
    std::vector<std::vector<float>> rounded_;
};

}  // namespace cloudhpc
