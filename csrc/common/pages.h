#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace cloudhpc {

constexpr uintptr_t kHugePage = 2 << 20;

// Faulting fresh memory in by small pages can take longer than a kernel's own work.
inline void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    const uintptr_t first = (uintptr_t(start) + kHugePage - 1) & -kHugePage, last = (uintptr_t(start) + bytes) & -kHugePage;
    if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

}  // namespace cloudhpc
