// Runs CUDA kernel source on the CPU: a thread per CUDA thread, and the blocks in turn.
#pragma once

#include <barrier>
#include <bit>
#include <cstdint>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <thread>
#include <vector>

#include "common/device.h"

#define __global__
#define __device__
#define __shared__ static

struct Index {
    unsigned x;
};
inline thread_local Index threadIdx, blockIdx;

struct Warp {
    std::barrier<> barrier{32};
    uint64_t lanes[32];
};
inline thread_local Warp* own_warp;
inline thread_local std::barrier<>* own_block;

// Both half types are kept as their bits.
inline uint16_t __ushort_as_half(uint16_t bits) { return bits; }
inline uint16_t __half_as_ushort(uint16_t bits) { return bits; }
inline uint16_t __ushort_as_bfloat16(uint16_t bits) { return bits; }
inline uint16_t __bfloat16_as_ushort(uint16_t bits) { return bits; }
inline float __half2float(uint16_t bits) { return std::bit_cast<_Float16>(bits); }
inline uint16_t __float2half(float value) { return std::bit_cast<uint16_t>(_Float16(value)); }
inline float __bfloat162float(uint16_t bits) { return std::bit_cast<float>(uint32_t(bits) << 16); }
inline uint16_t __float2bfloat16(float value) { return (std::bit_cast<uint32_t>(value) + 0x8000) >> 16; }

inline void __syncthreads() { own_block->arrive_and_wait(); }

template <class T> T __shfl_xor_sync(unsigned, T value, int mask) {
    const int lane = threadIdx.x % 32;
    std::memcpy(&own_warp->lanes[lane], &value, sizeof value);
    own_warp->barrier.arrive_and_wait();
    std::memcpy(&value, &own_warp->lanes[lane ^ mask], sizeof value);
    own_warp->barrier.arrive_and_wait();
    return value;
}

template <class Arguments>
void launch(void (*kernel)(Arguments), int64_t blocks, int threads, cloudhpc::Stream, const Arguments& arguments) {
    if (blocks < 1 || threads < 1 || threads > 1024 || threads % 32) throw std::invalid_argument("bad launch geometry");
    for (unsigned block = 0; block < blocks; ++block) {
        std::barrier<> barrier(threads);
        std::deque<Warp> warps(threads / 32);
        std::vector<std::jthread> running;
        for (unsigned thread = 0; thread < unsigned(threads); ++thread) {
            running.emplace_back([&, thread] {
                threadIdx.x = thread;
                blockIdx.x = block;
                own_warp = &warps[thread / 32];
                own_block = &barrier;
                kernel(arguments);
                barrier.arrive_and_drop();  // a thread that has returned holds up no __syncthreads
            });
        }
    }
}
