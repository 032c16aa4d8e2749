// Carries out the commands on standard input, which job.rs writes and describes.

#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>

#include "runner.h"

namespace shim {
namespace {

enum Command : uint64_t { ALLOCATE, STORE, FILL, PERMIT, FORBID, COPY, LAUNCH, PRINT, JUMP, JUMP_UNLESS };

// Ends a kernel that would never end.
constexpr rlim_t MAX_CPU_SECONDS = 600;

std::string running_node = "the runner";

// The conditions that have been set since they were last tested.
std::map<uint64_t, bool> conditions;

void read_bytes(void* to, size_t count) {
  if (fread(to, 1, count, stdin) != count) fail("the job ends early");
}

template <class T = uint64_t> T read() {
  T value;
  read_bytes(&value, sizeof value);
  return value;
}

std::string read_text() {
  std::string text(read(), '\0');
  read_bytes(text.data(), text.size());
  return text;
}

char* read_address() {
  uint64_t space = read();
  return memory::address(space, read());
}

dim3 read_extents() { return {(unsigned)read(), (unsigned)read(), (unsigned)read()}; }

void* find_symbol(const std::string& path, const std::string& name) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* symbol = library ? dlsym(library, name.c_str()) : nullptr;
  if (!symbol) fail("%s", dlerror());
  return symbol;
}

void launch() {
  running_node = read_text();
  std::string library = read_text(), name = read_text();
  Entry entry = (Entry)find_symbol(library, name);
  static std::string last_library;
  if (library != last_library) {
    char** shared = (char**)find_symbol(library, "shared_memory_bounds");
    memory::set_shared(shared[0], shared[1]);
    last_library = library;
  }
  gridDim = read_extents();
  blockDim = read_extents();
  const uint64_t cluster = read(), shared_bytes = read();
  std::vector<Pointer> arguments(read());
  for (Pointer& argument : arguments) {
    const bool is_scalar = read();
    argument.address = is_scalar ? read<char*>() : read_address();
  }
  bool backwards = read();

  uint64_t blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
  for (uint64_t turn = 0; turn < blocks; turn += cluster) {
    uint64_t block = backwards ? blocks - cluster - turn : turn, row = block / gridDim.x;
    blockIdx = {unsigned(block % gridDim.x), unsigned(row % gridDim.y), unsigned(row / gridDim.y)};
    memory::reset_blocks(cluster, shared_bytes);
    threads::run_cluster(entry, arguments.data(), cluster, backwards);
    memory::poison_shared();
  }
}

void jump(Command command) {
  const uint64_t target = read();
  if (command == JUMP_UNLESS) {
    const auto condition = conditions.extract(read());
    if (!condition) fail("it leaves the condition of the next loop or branch unset");
    if (condition.mapped()) return;
  }
  fseek(stdin, target, SEEK_SET);
}

void carry_out(Command command) {
  if (command == JUMP || command == JUMP_UNLESS) return jump(command);
  if (command == LAUNCH) return launch();
  if (command == FORBID) return memory::forbid_all(read<Region>());
  if (command == PERMIT) {
    Region region = read<Region>();
    return memory::permit(region, read());
  }
  if (command == ALLOCATE) {
    std::vector<uint64_t> sizes(read());
    for (uint64_t& size : sizes) size = read();
    return memory::allocate(sizes);
  }
  char* address = read_address();
  uint64_t bytes = read();
  if (command == STORE) read_bytes(address, bytes);
  if (command == FILL) memset(address, read(), bytes);
  if (command == COPY) memcpy(address, read_address(), bytes);
  if (command == PRINT) fwrite(address, 1, bytes, stdout);
}

}  // namespace

void set_condition(unsigned long long condition, bool holds) { conditions[condition] = holds; }

void fail(const char* format, ...) {
  fprintf(stderr, "%s, block %u, thread %u: ", running_node.c_str(), blockIdx.x, threadIdx.x);
  va_list values;
  va_start(values, format);
  vfprintf(stderr, format, values);
  va_end(values);
  _exit(1);
}

}  // namespace shim

// The sanitizer prints what it found; its abort then names the node.
extern "C" const char* __ubsan_default_options() { return "abort_on_error=1"; }

int main() {
  rlimit time = {shim::MAX_CPU_SECONDS, shim::MAX_CPU_SECONDS + 1};
  setrlimit(RLIMIT_CPU, &time);
  for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGXCPU}) {
    signal(number, [](int number) { shim::fail("%s", strsignal(number)); });
  }
  shim::Command command;
  while (fread(&command, sizeof command, 1, stdin)) shim::carry_out(command);
  fflush(stdout);
  // A library's exit code would trip over the poison in its static variables.
  _exit(0);
}
