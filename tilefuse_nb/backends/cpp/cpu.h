// Memory and threads for a kernel on a CPU, in paragraphs as in helpers.h.

// What Python gives each call.
struct Runtime {
  void* (*allocate)(double bytes);  // a double, so that it cannot overflow
  double memory_limit;
  int threads;
  volatile int stop;  // set by another thread, after an interrupt or a fault
};

// Memory that lasts until the function returns.
template <class T> inline T* allocate(Runtime* runtime, double elements) {
  if (void* start = runtime->allocate(elements * sizeof(T))) return static_cast<T*>(start);
  throw -1;
}

// Memory for a temporary inside a loop. Each trip uses it again, since fresh pages are slow. A copy starts empty.
struct Scratch {
  char* block = nullptr;
  double size = -1;
  Scratch() = default;
  Scratch(const Scratch&) {}
  ~Scratch() { __builtin_free(block); }
  template <class T> T* take(Runtime* runtime, double elements) {
    const double bytes = elements * sizeof(T);
    if (bytes < 0 || bytes > runtime->memory_limit) throw -1;
    if (bytes > size || !block) {
      __builtin_free(block);
      block = static_cast<char*>(__builtin_malloc(static_cast<long long>(bytes) + 64));
      if (!block) throw -1;
      size = bytes;
    }
    return reinterpret_cast<T*>(block + (-reinterpret_cast<long long>(block) & 63));  // the start of a cache line
  }
};

// What `omp parallel for` does, for a compiler without it. Each thread has its own copy of the body, and takes a
// share of the iterations that are left, until none is.
extern "C" int pthread_create(void** thread, const void* options, void* (*start)(void*), void* argument);
extern "C" int pthread_join(void* thread, void** result);
template <class Body> inline void in_parallel(Runtime* runtime, long long count, const Body& body) {
  const int threads = smaller(smaller(runtime->threads, 256), count);
  long long next = 0;
  auto work = [&] {
    Body own = body;
    for (long long first = 0; first < count;) {
      const long long share = larger((count - __atomic_load_n(&next, __ATOMIC_RELAXED)) / (2 * threads), 1);
      first = __atomic_fetch_add(&next, share, __ATOMIC_RELAXED);
      for (long long n = first; n < smaller(first + share, count) && !runtime->stop; ++n) own(n);
    }
  };
  auto start = [](void* shared) -> void* { return (*static_cast<decltype(work)*>(shared))(), nullptr; };
  void* others[256];
  int started = 0;
  while (started < threads - 1 && pthread_create(&others[started], nullptr, start, &work) == 0) ++started;
  work();
  while (started) pthread_join(others[--started], nullptr);
}
