// A lower bound on the squared Ward distance of every pair of clusters, in 16 bits each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "common/pages.h"

namespace cloudhpc {

// A float with 6 exponent and 10 mantissa bits, spanning 2^-36 to 2^28. Encoding only rounds down,
// so a bound stays a bound, and codes sort as their values do.
using Code = uint16_t;
constexpr int32_t kCodeOrigin = (127 - 36) << 10;

inline Code encode(float value) {
    int32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return Code(std::min(std::max((bits >> 13) - kCodeOrigin, 0), 0xffff));
}

inline float decode(Code code) {
    const int32_t bits = code ? (code + kCodeOrigin) << 13 : 0;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

// The lower triangle, with rows interleaved in eights: walking down a column then misses the cache
// once in eight entries instead of at each.
class Bounds {
  public:
    explicit Bounds(int64_t count) : codes_(nullptr, std::free) {
        const size_t bytes = (place((count + 7) / 8 * 8, 0) * sizeof(Code) / kHugePage + 1) * kHugePage;
        codes_.reset(static_cast<Code*>(std::aligned_alloc(kHugePage, bytes)));
        if (!codes_) throw std::bad_alloc();
        for (int64_t row = 0; row < count; ++row) starts_.push_back(place(row, 0));
        prefer_huge_pages(codes_.get(), bytes);
    }

    Code& below(int64_t row, int64_t column) { return codes_.get()[place(row, column)]; }
    const int64_t* starts() const { return starts_.data(); }  // of each row, from the first's
    Code& between(int64_t a, int64_t b) { return a > b ? below(a, b) : below(b, a); }

  private:
    static int64_t place(int64_t row, int64_t column) {
        const int64_t panel = row >> 3;
        return 32 * panel * (panel + 1) + 8 * column + (row & 7);
    }

    std::unique_ptr<Code, decltype(&std::free)> codes_;
    std::vector<int64_t> starts_;
};

}  // namespace cloudhpc
