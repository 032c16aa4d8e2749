// A slice of a product's operands in shared memory, for a square tile of results.
// Each of the (SIDE / 4)^2 threads sums 4 x 4 of them.
template <class T, int SIDE, int DEPTH> struct alignas(16) Slice {
  // The extra columns spread a thread's stores over the banks.
  T left[DEPTH][SIDE + 4];
  T right[DEPTH][SIDE + 4];

  // Call it once every element is stored. After it they may be stored again.
  __device__ void multiply(T (&sums)[4][4], int row, int column) const {
    __syncthreads();
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int j = 0; j < 4; j++) sums[i][j] += left[k][row + i] * right[k][column + j];
      }
    }
    __syncthreads();
  }
};
