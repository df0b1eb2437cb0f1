// A lower bound on the squared Ward distance of every pair of clusters, in 16 bits each.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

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
        constexpr size_t huge_page = 2 << 20;
        const size_t bytes = (place((count + 7) / 8 * 8, 0) * sizeof(Code) / huge_page + 1) * huge_page;
        codes_.reset(static_cast<Code*>(std::aligned_alloc(huge_page, bytes)));
        if (!codes_) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
        madvise(codes_.get(), bytes, MADV_HUGEPAGE);
#endif
    }

    Code& below(int64_t row, int64_t column) { return codes_.get()[place(row, column)]; }
    Code& between(int64_t a, int64_t b) { return a > b ? below(a, b) : below(b, a); }

  private:
    static int64_t place(int64_t row, int64_t column) {
        const int64_t panel = row >> 3;
        return 32 * panel * (panel + 1) + 8 * column + (row & 7);
    }

    std::unique_ptr<Code, decltype(&std::free)> codes_;
};

}  // namespace cloudhpc
