// CPU kernels are written once, over a vector width that is chosen when the module loads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>
#include <type_traits>

namespace cloudhpc {

template <int Bytes> using Width = std::integral_constant<int, Bytes>;

template <class T, int Bytes> struct alignas(Bytes) Simd {
    typedef T Vector __attribute__((vector_size(Bytes)));
    static constexpr int lanes = Bytes / sizeof(T);
    Vector v;

    static Simd load(const T* from) {
        Simd loaded;
        std::memcpy(&loaded.v, from, Bytes);
        return loaded;
    }
    void store(T* to) const { std::memcpy(to, &v, Bytes); }
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The widest vectors this CPU has. CLOUDHPC_VECTOR_BITS lowers it, so that unlike nodes round alike.
inline int vector_bytes() {
    static const int bytes = [] {
        int best = 16;
#ifdef __x86_64__
        if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) best = 32;
        if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) best = 64;
#endif
        const char* cap = std::getenv("CLOUDHPC_VECTOR_BITS");
        while (cap && best > 16 && best * 8 > std::atoi(cap)) best /= 2;
        return best;
    }();
    return bytes;
}

#ifdef __x86_64__
template <class Body>
[[gnu::target("avx512f,avx512bw,avx512vl,fma"), gnu::flatten]] void run_avx512(const Body& body) {
    body(Width<64>{});
}
template <class Body> [[gnu::target("avx2,fma"), gnu::flatten]] void run_avx2(const Body& body) {
    body(Width<32>{});
}
#endif

// Calls body(Width<bytes>), with all that it calls compiled for that instruction set.
template <class Body> void vectorised(const Body& body) {
#ifdef __x86_64__
    if (vector_bytes() == 64) return run_avx512(body);
    if (vector_bytes() == 32) return run_avx2(body);
#endif
    body(Width<16>{});
}

// Calls body(width, i) for every i, on OpenMP's threads.
template <class Body> void parallel_for(int64_t count, const Body& body) {
#pragma omp parallel for schedule(dynamic) if (count > 1)
    for (int64_t i = 0; i < count; ++i) vectorised([&](auto width) { body(width, i); });
}

}  // namespace cloudhpc
