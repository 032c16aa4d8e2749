// A stand-in for the NVIDIA driver, which shows what graphshot asks of cards that are not here.
// Memory is the host's, and copies happen at once. Kernels are checked as they load, and never run.
//
// Macros describe the card. Each line of the file that STAND_IN_LOG names is one call of note.

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef CAPABILITY
#define CAPABILITY 90
#endif
#ifndef CUDA  // As `cuDriverGetVersion` gives it.
#define CUDA 13000
#endif
#ifndef MULTIPROCESSORS
#define MULTIPROCESSORS 132
#endif
#ifndef SHARED_KIB
#define SHARED_KIB 227
#endif
#ifndef IS_JETSON  // It then takes no cubin but its own.
#define IS_JETSON 0
#endif
#ifndef CLUSTERS  // How many fit at once.
#define CLUSTERS 16
#endif
#ifndef LAUNCH_STATUS
#define LAUNCH_STATUS 0
#endif
#ifndef COPY_MICROSECONDS  // The pause after each of a graph's copies.
#define COPY_MICROSECONDS 0
#endif

enum { INVALID_VALUE = 1, INVALID_IMAGE = 200, NO_BINARY = 209, UNSUPPORTED_PTX = 222 };

static void note(const char* format, ...) {
  FILE* log = getenv("STAND_IN_LOG") ? fopen(getenv("STAND_IN_LOG"), "a") : NULL;
  if (!log) return;
  va_list rest;
  va_start(rest, format);
  vfprintf(log, format, rest);
  va_end(rest);
  fclose(log);
}

static char handle;
#define SUCCEEDS(name) int name(void) { return 0; }
#define MAKES(name) int name(void** made) { return *made = &handle, 0; }

SUCCEEDS(cuInit) SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2) SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventQuery)
SUCCEEDS(cuModuleUnload) SUCCEEDS(cuGraphUpload) SUCCEEDS(cuGraphAddDependencies_v2)
SUCCEEDS(cuGraphExecKernelNodeSetParams_v2) SUCCEEDS(cuGraphExecDestroy)
MAKES(cuDevicePrimaryCtxRetain) MAKES(cuStreamCreate) MAKES(cuEventCreate) MAKES(cuModuleGetFunction)
MAKES(cuGraphAddEmptyNode) MAKES(cuGraphConditionalHandleCreate)

int cuDriverGetVersion(int* version) { return *version = CUDA, 0; }
int cuGetErrorString(int status, const char** text) {
  *text = status < 1000 ? "the stand-in refuses" : NULL;
  return *text ? 0 : INVALID_VALUE;
}
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device) { return *device = 0, 0; }
int cuCtxGetDevice(int* device) { return *device = 0, 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "Stand-in"), 0; }
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = (size_t)8 << 30, 0; }
int cuDeviceGetAttribute(int* value, int attribute) {
  static const int values[] = {
      [13] = 1500000, [16] = MULTIPROCESSORS, [36] = 5000000, [37] = 256, [38] = 1 << 20,
      [75] = CAPABILITY / 10, [76] = CAPABILITY % 10, [97] = SHARED_KIB << 10};
  return *value = attribute <= 97 ? values[attribute] : 0, 0;
}

int cuStreamIsCapturing(void* stream, int* status) { return *status = 0, 0; }
int cuStreamGetCtx(void* stream, void** context) { return *context = &handle, 0; }
int cuStreamGetId(void* stream, uint64_t* id) { return *id = (uintptr_t)stream, 0; }
int cuEventElapsedTime(float* milliseconds) { return *milliseconds = 1, 0; }
#if CUDA >= 12080
int cuEventElapsedTime_v2(float* milliseconds) { return *milliseconds = 1, 0; }
#endif

// Memory

int cuMemAlloc_v2(void** memory, size_t bytes) {
  return posix_memalign(memory, 256, bytes) || !memset(*memory, 0, bytes) ? 2 : 0;
}
int cuMemHostAlloc(void** memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
int cuMemFree_v2(void* memory) { return free(memory), 0; }
int cuMemFreeHost(void* memory) { return free(memory), 0; }
int cuMemHostGetDevicePointer_v2(void** device, void* host) { return *device = host, 0; }
int cuMemsetD8Async(void* to, unsigned char byte, size_t bytes) { return memset(to, byte, bytes), 0; }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }

// Any address counts as the start of 1 GiB on the GPU.
int cuPointerGetAttributes(unsigned count, int* attributes, void** places, uint64_t address) {
  *(unsigned*)places[0] = 2, *(int*)places[1] = 0;
  *(uint64_t*)places[2] = address, *(size_t*)places[3] = 1 << 30;
  return 0;
}

// Code

static int load_cubin(const unsigned char* elf) {
  // The cubins of CUDA 13, and those for Blackwell, have the eighth version of the ABI.
  const int is_new = elf[8] >= 8, target = elf[48 + is_new];
  note("cubin sm_%d\n", target);
  if (is_new && target < 100 && CUDA < 13000) return INVALID_IMAGE;
  const int suits = IS_JETSON ? target == CAPABILITY : target / 10 == CAPABILITY / 10;
  return suits && target <= CAPABILITY ? 0 : NO_BINARY;
}

static int load_ptx(const char* ptx) {
  int major, minor, target;
  sscanf(strstr(ptx, "\n.version"), " .version %d.%d .target sm_%d", &major, &minor, &target);
  note("ptx %d.%d sm_%d\n", major, minor, target);
  const int cuda = (major + 4) * 1000 + (minor + (major == 8 && minor > 5)) * 10;
  return cuda > CUDA ? UNSUPPORTED_PTX : target > CAPABILITY ? NO_BINARY : 0;
}

int cuModuleLoadData(void** module, const void* image) {
  *module = &handle;
  return memcmp(image, "\177ELF", 4) ? load_ptx(image) : load_cubin(image);
}
int cuFuncSetAttribute(void* function, int attribute, int value) {
  return attribute == 8 && value > SHARED_KIB << 10 ? INVALID_VALUE : 0;
}
int cuOccupancyMaxActiveClusters(int* count) { return *count = CLUSTERS, 0; }

SUCCEEDS(cuTensorMapEncodeTiled) SUCCEEDS(cuTensorMapEncodeIm2col)

// Graphs

typedef struct {
  size_t corner[4];
  int kind;
  char *host, *device;
  size_t rest[4];
} Side;
typedef struct { Side from, to; size_t bytes; } Copy;
typedef struct { int count; Copy copies[64]; } Graph;

typedef struct {
  void* function;
  unsigned grid[3], block[3], shared_bytes;
} Kernel;

typedef struct {
  int node_type, reserved[3];
  uint64_t handle;
  int type;
  unsigned size;
  Graph** bodies;
} Conditional;

int cuGraphCreate(Graph** graph) { return *graph = calloc(1, sizeof(Graph)), 0; }
int cuGraphDestroy(Graph* graph) { return free(graph), 0; }
// graphshot keeps a graph for as long as its executable.
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph) { return *executable = graph, 0; }

int cuGraphAddKernelNode_v2(void** node, Graph* graph, void* after, size_t count, const Kernel* kernel) {
  note("kernel %u blocks, %u shared bytes\n", kernel->grid[0], kernel->shared_bytes);
  return *node = &handle, 0;
}
int cuLaunchKernel(void* function, unsigned blocks) { return note("launch %u blocks\n", blocks), LAUNCH_STATUS; }
int cuGraphAddEventWaitNode(void** node) { return note("event wait\n"), *node = &handle, 0; }
int cuGraphAddEventRecordNode(void** node) { return note("event record\n"), *node = &handle, 0; }

int cuGraphAddNode_v2(void** node, Graph* graph, void* after, void* edges, size_t count, Conditional* own) {
  static Graph unused;
  static Graph* bodies[] = {&unused, &unused};
  own->bodies = bodies, *node = &handle;
  return own->size > 1 && CUDA < 12080 ? INVALID_VALUE : 0;
}

int cuGraphAddMemcpyNode(Copy** node, Graph* graph, void* after, size_t count, const Copy* copy) {
  if (graph->count == sizeof graph->copies / sizeof(Copy)) return INVALID_VALUE;
  *node = &graph->copies[graph->count++];
  return **node = *copy, 0;
}
int cuGraphExecMemcpyNodeSetParams(Graph* graph, Copy* node, const Copy* copy) { return *node = *copy, 0; }

int cuMemcpy3DAsync_v2(const Copy* copy) {
  const Side *from = &copy->from, *to = &copy->to;
  return memcpy(to->host ? to->host : to->device, from->host ? from->host : from->device, copy->bytes), 0;
}

int cuGraphLaunch(const Graph* graph) {
  for (int i = 0; i < graph->count; i++) {
    cuMemcpy3DAsync_v2(&graph->copies[i]);
    if (COPY_MICROSECONDS) usleep(COPY_MICROSECONDS);
  }
  return LAUNCH_STATUS;
}
