// How well each pixel of the left image matches those up to `shifts` to its left in the right one.
// The grid is [pixels of a plane, shifts, images].
__global__ void correlation(const float* left, const float* right, float* cost, int channels,
                            int height, int width, int shifts) {
  const int pixel = blockIdx.x * blockDim.x + threadIdx.x, plane = height * width;
  const int shift = blockIdx.y, image = blockIdx.z;
  if (pixel >= plane) return;
  float sum = 0;
  if (pixel % width >= shift) {
    for (int channel = 0; channel < channels; channel++) {
      const int at = (image * channels + channel) * plane + pixel;
      sum += left[at] * right[at - shift];
    }
  }
  cost[(image * shifts + shift) * plane + pixel] = sum / channels;
}
