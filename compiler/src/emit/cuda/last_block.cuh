// Whether this block is the last of the grid to get here. It then sees all that the others wrote.
// What it goes on to compute does not depend on which block it is, so replays give the same bits.
// All the block's threads must call it. `arrivals` is zero before and after the kernel.
__device__ inline bool is_last_block(unsigned* arrivals, unsigned blocks) {
  __shared__ bool is_last;
  __syncthreads();
  if (threadIdx.x == 0) is_last = arrive(arrivals, blocks - 1) == blocks - 1;
  __syncthreads();
  return is_last;
}
