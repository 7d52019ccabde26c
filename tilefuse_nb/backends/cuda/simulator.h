// CUDA's own words, for an ordinary C++ compiler. simulator.py puts this before a kernel's text.
// It includes nothing, so that no macro can clash with a name in the kernel.

#define __global__ __attribute__((visibility("hidden")))  // or a library function of that name would be called
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __restrict__  // other threads do write through these pointers while one waits at a barrier
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // blocks run one at a time
#define __syncthreads() __simulator::barrier(__LINE__, 1024)
#define __barrier_sync_count(number, threads) __simulator::warpgroup_barrier(__LINE__, number, threads)
#define __syncwarp() __simulator::barrier(__LINE__, 32)
#define memcpy __builtin_memcpy

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
static const int warpSize = 32;

namespace __simulator {
namespace {

// simulator.py fills in a structure of the same layout.
struct Launch {
  dim3 grid, block;
  long long first_block, end_block;
  void** arguments;
  char* dynamic_shared;
  long long dynamic_bytes;
  void (*run_fibers)(void (*)(int), int, int, int*);  // from fibers.h, or null if the kernel has no barrier
  void (*wait_at)(int, int);
  int is_backwards;
  int misaligned_bytes;
  int divergent_lines[2];
};

Launch* launch;
void (*kernel)(void**);
char* dynamic_shared;

// All ones is a NaN in every float type, so a read before the write shows in the result.
void poison(void* memory, long long bytes) { __builtin_memset(memory, 0xff, bytes); }

// simulator.py declares one of these after each `__shared__` array.
struct Shared {
  static inline Shared* last;
  void* memory;
  long long bytes;
  Shared* previous;
  Shared(void* memory, long long bytes) : memory(memory), bytes(bytes), previous(last) {
    last = this;
    poison(memory, bytes);
  }
};

struct Argument {
  void* value;
  template <class T> operator T() const { return *static_cast<T*>(value); }
};

// simulator.py puts this around each `copy_vector`.
template <class T> void if_aligned(int bytes, void (*copy)(T*, const T*), T* to, const T* from) {
  if ((reinterpret_cast<__UINTPTR_TYPE__>(to) | reinterpret_cast<__UINTPTR_TYPE__>(from)) % bytes == 0) copy(to, from);
  else launch->misaligned_bytes = bytes;
}

void barrier(int line, int team) {
  const dim3 own = threadIdx;
  launch->wait_at(line, team);
  threadIdx = own;
}

// Of the barriers that count threads, only a whole warpgroup's own is simulated.
void warpgroup_barrier(int line, int number, int threads) {
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int size = blockDim.x * blockDim.y * blockDim.z;
  if (threads != 128 || number != 1 + thread / 128 || number * 128 > size) launch->divergent_lines[0] = line;
  barrier(line, 128);
}

template <class T> dim3 position(T number, dim3 sizes) {
  return {unsigned(number % sizes.x), unsigned(number / sizes.x % sizes.y), unsigned(number / sizes.x / sizes.y)};
}

void run_thread(int number) {
  threadIdx = position(number, blockDim);
  kernel(launch->arguments);
}

void run_block() {
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  poison(dynamic_shared, launch->dynamic_bytes);
  for (Shared* array = Shared::last; array; array = array->previous) poison(array->memory, array->bytes);
  if (launch->run_fibers) return launch->run_fibers(run_thread, threads, launch->is_backwards, launch->divergent_lines);
  for (int n = 0; n < threads; ++n) run_thread(launch->is_backwards ? threads - 1 - n : n);
}

void run_grid(void* given, void (*entry)(void**)) {
  launch = static_cast<Launch*>(given), kernel = entry;
  gridDim = launch->grid, blockDim = launch->block, dynamic_shared = launch->dynamic_shared;
  const long long blocks = 1ll * gridDim.x * gridDim.y * gridDim.z;
  for (long long n = launch->first_block; n < launch->end_block; ++n) {
    blockIdx = position(launch->is_backwards ? blocks - 1 - n : n, gridDim);
    run_block();
  }
}

}  // namespace
}  // namespace __simulator
