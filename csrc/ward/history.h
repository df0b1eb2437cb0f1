// The merges so far, and the distances that SciPy would hold after them.
//
// SciPy updates distances by the Lance-Williams formula, and its rounding decides between distances
// that are equal on paper. replay() repeats that arithmetic for one pair. It costs the product of
// the two sizes, so it is used only at ties.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <unordered_map>
#include <vector>

namespace cloudhpc {

constexpr double kTie = 1e-9;  // relative; far above float64 rounding, in our arithmetic or SciPy's

template <class T> class History {
  public:
    History(const T* points, int count, int64_t dims) : points_(points), count_(count), dims_(dims), nodes_(count) {
        std::iota(nodes_.begin(), nodes_.end(), 0);
    }

    void record(int gone, int kept, double height) {
        const int left = nodes_[gone], right = nodes_[kept];
        merges_.push_back({gone, kept, left, right, size(left) + size(right), height, height == 0});
        nodes_[kept] = count_ + int(merges_.size()) - 1;
    }

    double scipy_distance(int slot_a, int slot_b) {
        if (known_.size() > kMostKnown) known_.clear();
        const double distance = replay(nodes_[slot_a], nodes_[slot_b]);
        return known_[key(nodes_[slot_a], nodes_[slot_b])] = distance;
    }

    // SciPy's (count - 1, 4) matrix: merges by height, the earlier first among equals.
    void write_linkage(double* out) {
        std::vector<int> order = by_height();
        for (size_t i = 1; i < order.size(); ++i) {
            Merge &lower = merges_[order[i - 1]], &upper = merges_[order[i]];
            if (upper.height > lower.height * (1 + kTie)) continue;
            for (Merge* merge : {&lower, &upper})
                if (!merge->replayed) merge->settle(replay(merge->left, merge->right));
        }
        order = by_height();

        std::vector<int> parents(2 * count_ - 1), sizes(2 * count_ - 1, 1);
        std::iota(parents.begin(), parents.end(), 0);
        const auto root = [&](int node) {
            while (parents[node] != node) node = parents[node] = parents[parents[node]];
            return node;
        };
        int node = count_;
        for (const int index : order) {
            const int a = root(merges_[index].gone), b = root(merges_[index].kept);
            parents[a] = parents[b] = node;
            sizes[node] = sizes[a] + sizes[b];
            *out++ = std::min(a, b);
            *out++ = std::max(a, b);
            *out++ = merges_[index].height;
            *out++ = sizes[node++];
        }
    }

  private:
    static constexpr size_t kMostKnown = 1 << 22;  // about 200 MB

    struct Merge {
        int gone, kept;   // slots
        int left, right;  // nodes: points first, then merges in the order made
        int size;
        double height;
        bool replayed;

        void settle(double scipy_height) {
            height = scipy_height;
            replayed = true;
        }
    };

    static uint64_t key(int a, int b) { return uint64_t(std::max(a, b)) << 32 | std::min(a, b); }
    int size(int node) const { return node < count_ ? 1 : merges_[node - count_].size; }

    std::vector<int> by_height() const {
        std::vector<int> order(merges_.size());
        std::iota(order.begin(), order.end(), 0);
        std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return merges_[a].height < merges_[b].height; });
        return order;
    }

    double point_distance(int a, int b) const {
        double sum = 0;
        for (int64_t j = 0; j < dims_; ++j) {
            const double difference = double(points_[a * dims_ + j]) - points_[b * dims_ + j];
            sum += difference * difference;
        }
        return std::sqrt(sum);
    }

    // Splits the younger node of each pair, down to points. Trees can be as deep as they are large,
    // hence a stack of our own.
    double replay(int a, int b) {
        struct Step {
            int a, b;
            bool combine;
        };
        std::vector<Step> steps{{a, b, false}};
        std::vector<double> values;
        const auto pop = [&] {
            const double value = values.back();
            values.pop_back();
            return value;
        };
        while (!steps.empty()) {
            const Step step = steps.back();
            steps.pop_back();
            const int young = std::max(step.a, step.b), other = std::min(step.a, step.b);
            if (const auto hit = known_.find(key(young, other)); hit != known_.end() && !step.combine) {
                values.push_back(hit->second);
            } else if (young < count_) {
                values.push_back(point_distance(young, other));
            } else if (Merge& merge = merges_[young - count_]; !step.combine) {
                steps.push_back({young, other, true});
                if (!merge.replayed) steps.push_back({merge.left, merge.right, false});
                steps.push_back({merge.right, other, false});
                steps.push_back({merge.left, other, false});
            } else {
                if (!merge.replayed) merge.settle(pop());
                const double to_right = pop(), to_left = pop(), height = merge.height;
                const int n = size(other);
                const double t = 1.0 / (merge.size + n);
                values.push_back(std::sqrt((n + size(merge.left)) * t * to_left * to_left +
                                           (n + size(merge.right)) * t * to_right * to_right - n * t * height * height));
            }
        }
        return values.back();
    }

    const T* points_;
    int count_;
    int64_t dims_;
    std::vector<int> nodes_;  // by slot
    std::vector<Merge> merges_;
    std::unordered_map<uint64_t, double> known_;
};

}  // namespace cloudhpc
