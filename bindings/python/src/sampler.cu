// Hashes elements that lie anywhere in the GPU's memory. The host defines THREADS and PER_THREAD.

typedef unsigned long long u64;

// A probe is an element's address times 16, plus its size in bytes.
__device__ u64 element_at(u64 probe) {
    u64 address = probe / 16;
    switch (probe % 16) {
        case 1: return *(const unsigned char*)address;
        case 2: return *(const unsigned short*)address;
        case 4: return *(const unsigned*)address;
        default: return *(const u64*)address;
    }
}

// SplitMix64. It is one-to-one in `bits`, and `place` makes the order of the elements count.
__device__ u64 hash(u64 bits, u64 place) {
    bits += (place + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebull;
    return bits ^ (bits >> 31);
}

// Each block writes the sum of the hashes of its THREADS * PER_THREAD probes.
extern "C" __global__ void __launch_bounds__(THREADS) hash_samples(const u64* probes, u64* sums) {
    extern __shared__ u64 warp_sums[];
    u64 sum = 0;
#pragma unroll
    for (int round = 0; round < PER_THREAD; round++) {
        u64 place = ((u64)blockIdx.x * PER_THREAD + round) * THREADS + threadIdx.x;
        sum += hash(element_at(probes[place]), place);
    }
    for (int distance = 16; distance > 0; distance /= 2) {
        sum += __shfl_xor_sync(0xffffffffu, sum, distance);
    }
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < THREADS / 32; warp++) sum += warp_sums[warp];
        sums[blockIdx.x] = sum;
    }
}
