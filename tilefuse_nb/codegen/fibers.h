// The threads of one block, each on a stack of its own, so that it can stop at a barrier while the others catch up.
// This is built once, as a library that all simulated kernels share.

#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

// swapcontext makes a system call each time, so a context only starts a fiber. AddressSanitizer forgets the bounds
// of local arrays at the C library's longjmp, but not at the compiler's own.
#ifdef __x86_64__
#define SAVE(place) __builtin_setjmp(reinterpret_cast<void**>(place))
#define JUMP(place) __builtin_longjmp(reinterpret_cast<void**>(place), 1)
#else
#define SAVE(place) _setjmp(place)
#define JUMP(place) _longjmp(place, 1)
#endif
// `noipa` stops callers from assuming that any register survives.
#define SWITCHES __attribute__((noinline, noipa, no_sanitize_address))

namespace {

const int MAX_THREADS = 1024, WARP = 32;
const long STACK_BYTES = 1 << 20;  // twice what CUDA allows a thread; only the pages that it touches take memory
const long GUARD_BYTES = 1 << 16;
const int EXITED = 0;

struct Fiber {
  jmp_buf place;
  int line;  // of the barrier that it waits at: negative for a warp's barrier, or EXITED
};

Fiber fibers[MAX_THREADS];
int started, current;
jmp_buf scheduler;
void (*run_thread)(int);

SWITCHES void jump(jmp_buf to) { JUMP(to); }

SWITCHES void switch_to(jmp_buf to, jmp_buf from) {
  if (!SAVE(from)) jump(to);
}

void pause_at(int line) {
  fibers[current].line = line;
  switch_to(scheduler, fibers[current].place);
}

// A fiber serves the thread of its number in every block.
void serve() {
  for (;;) {
    pause_at(EXITED);
    run_thread(current);
  }
}

SWITCHES void start_on(char* stack) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = STACK_BYTES - current % 64 * 576;  // or all would compete for the same lines of the cache
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  if (!SAVE(scheduler)) setcontext(&context);
}

// Notes the first two barriers that threads wait at together, though they must not. The threads go on all the same.
void expect_same(int line, int other, int* divergent_lines) {
  const bool agree = line == other || line == EXITED || other == EXITED || (line < 0 && other < 0);
  if (!agree && !divergent_lines[0]) divergent_lines[0] = line, divergent_lines[1] = other;
}

// A warp runs as far ahead of the others as it may: through its own barriers, up to one of the block's.
int run_warp(int first, int size, bool is_backwards, bool is_new, int* divergent_lines) {
  for (;; is_new = false) {
    int line = EXITED;
    for (int n = 0; n < size; ++n) {
      current = first + (is_backwards ? size - 1 - n : n);
      Fiber& fiber = fibers[current];
      if (is_new || fiber.line != EXITED) switch_to(fiber.place, scheduler);
      expect_same(line, fiber.line, divergent_lines);
      if (fiber.line != EXITED) line = fiber.line;
    }
    if (line >= 0) return line;
  }
}

}  // namespace

// False if there is no memory for the stacks.
extern "C" int start_fibers(int threads) {
  for (; started < threads; ++started) {
    void* memory = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) return false;
    mprotect(memory, GUARD_BYTES, PROT_NONE);
    current = started;
    start_on(static_cast<char*>(memory) + GUARD_BYTES);
  }
  return true;
}

extern "C" void wait_at(int line) { pause_at(line); }

extern "C" void run_fibers(void (*body)(int), int threads, int is_backwards, int* divergent_lines) {
  const int warps = (threads + WARP - 1) / WARP;
  run_thread = body;
  for (bool is_new = true;; is_new = false) {
    int line = EXITED;
    for (int n = 0; n < warps; ++n) {
      const int first = WARP * (is_backwards ? warps - 1 - n : n), size = threads - first < WARP ? threads - first : WARP;
      const int reached = run_warp(first, size, is_backwards, is_new, divergent_lines);
      expect_same(line, reached, divergent_lines);
      if (reached != EXITED) line = reached;
    }
    if (line == EXITED) return;
  }
}
