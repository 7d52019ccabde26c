typedef void* (*Allocator)(double bytes);

// Memory from Python, which lasts until the function returns. The size is a double, so that it cannot overflow.
template <typename T> T* allocate(Allocator memory, double elements) {
  if (void* start = memory(elements * sizeof(T))) return static_cast<T*>(start);
  throw -1;
}

// Memory that lasts until the closing brace.
template <typename T> struct Temporary {
  T* start;
  Temporary(double elements) : start(nullptr) {
    const double bytes = elements * sizeof(T);
    if (bytes < 1e12) start = static_cast<T*>(__builtin_aligned_alloc(64, (static_cast<long long>(bytes) / 64 + 1) * 64));
    if (!start) throw -1;
  }
  ~Temporary() { __builtin_free(start); }
  operator T*() const { return start; }
};
