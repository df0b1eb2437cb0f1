// Ward's tree by the nearest-neighbour chain, visiting clusters in SciPy's order.
//
// Matrix products give a lower bound for every pair. A search measures, in float64, only the
// clusters whose bound leaves them a chance, so loose bounds cost time and never change the tree.
#pragma once

#include <utility>

#include "ward/bounds.h"
#include "ward/centroids.h"
#include "ward/coordinates.h"
#include "ward/history.h"

namespace cloudhpc {

template <class T> class WardChain {
  public:
    // The products to come are of the centred points times `scale`.
    WardChain(const T* points, int count, int64_t dims, double scale)
        : needs_products(dims > kFewDimensions), bounds_(needs_products ? count : 0),
          coordinates_(points, count, needs_products ? 0 : dims, scale), centroids_(points, count, dims),
          history_(points, count, dims), unit_(scale * scale), norms_(count), alive_(count), sizes_(count, 1), row_(count),
          other_row_(count), last_search_(count, -1) {
        std::iota(alive_.begin(), alive_.end(), 0);
    }

    const bool needs_products;
    int count() const { return int(norms_.size()); }
    int clusters() const { return int(alive_.size()); }

    // Takes a block of dot products, each within error * |a| * |b|. A diagonal block holds the norms,
    // so it comes before the others of its rows and columns.
    void add_products(const float* products, int top, int rows, int left, int columns, float error) {
        if (top == left)
            for (int i = 0; i < rows; ++i) norms_[top + i] = products[int64_t(i) * columns + i] * (1 - 2 * error);
        parallel_for(ceil_div(rows, 32), [&](auto, int64_t band) {
            std::vector<Code> codes(columns);
            for (int i = int(band) * 32; i < std::min<int64_t>(rows, band * 32 + 32); ++i) {
                const int width = std::min(columns, top + i - left);
                const float *dots = products + int64_t(i) * columns, *norms = &norms_[left], own = norms_[top + i];
                Code* line = codes.data();
#pragma omp simd
                for (int j = 0; j < width; ++j) line[j] = encode(own + norms[j] - 2 * dots[j]);
                for (int j = 0; j < width; ++j) bounds_.below(top + i, left + j) = line[j];
            }
        });
    }

    void merge_next() {
        if (chain_.empty()) chain_.push_back({alive_[0], INFINITY});
        for (;;) {
            const Link nearest = search();
            if (chain_.size() > 1 && nearest.slot == chain_[chain_.size() - 2].slot) break;
            chain_.push_back(nearest);
        }
        const Link last = chain_.back();
        const int partner = chain_[chain_.size() - 2].slot;
        chain_.resize(chain_.size() - 2);
        if (needs_products) update_bounds(last.slot, partner, last.squared);
        const int gone = std::min(last.slot, partner), kept = std::max(last.slot, partner);
        const int from = position(gone), to = position(kept);
        sizes_[to] += sizes_[from];
        coordinates_.merge(from, to, double(sizes_[from]) / sizes_[to]);
        alive_.erase(alive_.begin() + from);
        sizes_.erase(sizes_.begin() + from);
        centroids_.merge(gone, kept);
        history_.record(gone, kept, std::sqrt(last.squared));
    }

    void write_linkage(double* out) { history_.write_linkage(out); }

  private:
    struct Link {
        int slot;
        double squared;  // distance to the link before
    };

    int position(int slot) const { return int(std::lower_bound(alive_.begin(), alive_.end(), slot) - alive_.begin()); }
    Code floor_code(double squared) const { return encode(float(squared * unit_ * (1 - 1e-6))); }
    Code ceiling_code(double squared) const { return encode(float(squared * unit_ * (1 + 1e-6))); }

    // Calls visit(position, bound) for every live cluster but this one.
    template <class Visit> void along_row(int slot, const Visit& visit) {
        const int own = position(slot), live = clusters();
        const int* alive = alive_.data();
        Code* row = &bounds_.below(slot, 0);
        constexpr int ahead = 128;  // nearly every cache line is a miss, which no hardware foresees
        for (int i = 0; i < own; ++i) {
            __builtin_prefetch(row + 8 * int64_t(alive[std::min(i + ahead, own)]));
            visit(i, row[8 * int64_t(alive[i])]);
        }
        const int64_t* starts = bounds_.starts();
        Code* column = &bounds_.below(0, slot);
        for (int i = own + 1; i < live; ++i) {
            __builtin_prefetch(column + starts[alive[std::min(i + ahead, live - 1)]]);
            visit(i, column[starts[alive[i]]]);
        }
    }

    void load_row(int slot, Code* row) {
        if (needs_products)
            along_row(slot, [row](int i, Code bound) { row[i] = bound; });
        else
            coordinates_.write_bounds(position(slot), sizes_, row);
        row[position(slot)] = 0xffff;
    }

    // The nearest cluster to the chain's end. Among equals: the link before, then the lowest slot.
    Link search() {
        const int slot = chain_.back().slot, live = clusters();
        const int previous = chain_.size() > 1 ? chain_[chain_.size() - 2].slot : -1;
        Code* row = row_.data();
        load_row(slot, row);
        double best = chain_.back().squared;
        contenders_.clear();
        if (previous >= 0) contenders_.push_back({previous, best});
        if (best == 0) return contenders_[0];

        // Measuring the lowest bound first rules out nearly all the rest.
        Code lowest;
        vectorised([&](auto) {
            Code least = 0xffff;
            for (int i = 0; i < live; ++i) least = std::min(least, row[i]);
            lowest = least;
        });
        const int favourite = alive_[next_within(lowest, 0)];
        const bool measured = favourite != slot && favourite != previous;
        const double to_favourite = measured ? centroids_.squared_distance(slot, favourite) : INFINITY;
        best = std::min(best, to_favourite);

        ++searches_;
        for (int i = 0; (i = next_within(ceiling_code(best), i)) < live; ++i) {
            const int other = alive_[i];
            if (other == slot || other == previous) continue;
            // A copy of a point already measured can only tie with it, and lose.
            if (sizes_[i] == 1 && std::exchange(last_search_[centroids_.first_twin(other)], searches_) == searches_) continue;
            const double squared = other == favourite ? to_favourite : centroids_.squared_distance(slot, other);
            if (squared == 0) return {other, 0};
            if (needs_products) row[i] = bounds_.between(slot, other) = floor_code(squared);
            best = std::min(best, squared);
            contenders_.push_back({other, squared});
        }
        return break_tie(slot, best);
    }

    // The first position from `i` on whose bound in row_ is at most `limit`.
    int next_within(Code limit, int i) const {
        constexpr int stride = 64;
        const Code* row = row_.data();
        const int live = clusters();
        vectorised([&, start = i](auto) {
            int at = start;
            for (; at + stride <= live; at += stride) {
                Code hits = 0;
#pragma omp simd reduction(| : hits)
                for (int j = 0; j < stride; ++j) hits |= row[at + j] <= limit;
                if (hits) break;
            }
            while (at < live && row[at] > limit) ++at;
            i = at;
        });
        return i;
    }

    Link break_tie(int slot, double best) {
        const auto beaten = [&](const Link& link) { return link.squared > best * (1 + kTie); };
        contenders_.erase(std::remove_if(contenders_.begin(), contenders_.end(), beaten), contenders_.end());
        Link winner = contenders_.at(0);
        if (contenders_.size() == 1) return winner;
        double least = INFINITY;
        for (const Link& link : contenders_) {
            if (const double distance = history_.scipy_distance(slot, link.slot); distance < least) {
                least = distance;
                winner = link;
            }
        }
        return winner;
    }

    // Lance-Williams rises with both old distances, so it turns lower bounds into lower bounds.
    // row_ still holds the bounds of `a`, from the search that ended the chain.
    void update_bounds(int a, int b, double squared) {
        Code *from_a = row_.data(), *from_b = other_row_.data();
        load_row(b, from_b);
        const float size_a = centroids_.size(a), size_b = centroids_.size(b), height = float(squared * unit_);
        const float* sizes = sizes_.data();
        const int live = clusters();
        vectorised([=](auto) {
#pragma omp simd
            for (int i = 0; i < live; ++i) {
                // No cluster is nearer to a or b than they are to each other.
                const float above_a = std::max(decode(from_a[i]) - height, 0.0f);
                const float above_b = std::max(decode(from_b[i]) - height, 0.0f);
                const float n = sizes[i];
                const float rise = ((size_a + n) * above_a + (size_b + n) * above_b) / (size_a + size_b + n);
                from_a[i] = encode((height + rise) * (1 - 2e-6f));
            }
        });
        along_row(std::max(a, b), [from_a](int i, Code& bound) { bound = from_a[i]; });
    }

    Bounds bounds_;
    Coordinates coordinates_;
    Centroids<T> centroids_;
    History<T> history_;
    double unit_;               // of the bounds, per squared unit of the points
    std::vector<float> norms_;  // squared, less the products' error
    std::vector<int> alive_;    // slots, ascending; the next three run alongside it
    std::vector<float> sizes_;
    std::vector<Code> row_, other_row_;
    std::vector<int> last_search_;  // by first twin
    int searches_ = 0;
    std::vector<Link> chain_, contenders_;
};

}  // namespace cloudhpc
