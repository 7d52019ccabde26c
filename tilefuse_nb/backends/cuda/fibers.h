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

const int MAX_THREADS = 1024, WARPGROUP = 128, WARP = 32;
const long STACK_BYTES = 1 << 20;  // twice what CUDA allows a thread; only the pages that it touches take memory
const long GUARD_BYTES = 1 << 16;

struct Wait {
  int line;  // of the barrier, or 0 once the thread has left the kernel
  int team;  // who meets there: a WARP, a WARPGROUP, or MAX_THREADS for the block
};
const Wait EXITED = {0, 0};

struct Fiber {
  jmp_buf place;
  Wait wait;
};

Fiber fibers[MAX_THREADS];
int started, current;
jmp_buf scheduler;
void (*run_thread)(int);

SWITCHES void jump(jmp_buf to) { JUMP(to); }

SWITCHES void switch_to(jmp_buf to, jmp_buf from) {
  if (!SAVE(from)) jump(to);
}

void pause_at(Wait wait) {
  fibers[current].wait = wait;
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

struct Block {
  int threads;
  bool is_backwards;
  int* divergent_lines;

  // Notes the first two places that threads wait at together, though they must not. The threads go on all the same.
  void expect_same(Wait one, Wait other) {
    if (!one.line) return other.line ? expect_same(other, one) : void();
    const bool is_excused = other.line ? one.team == WARP && other.team == WARP : one.team != WARPGROUP;
    if (one.line != other.line && !is_excused && !divergent_lines[0])
      divergent_lines[0] = one.line, divergent_lines[1] = other.line;
  }

  // A team runs as far ahead of the others as it may: through its own barriers, up to one of a larger team.
  Wait run(int first, int team, bool is_new) {
    if (team == 1) {
      Fiber& fiber = fibers[current = first];
      if (is_new || fiber.wait.line) switch_to(fiber.place, scheduler);
      return fiber.wait;
    }
    const int part = team == WARP ? 1 : team == WARPGROUP ? WARP : WARPGROUP;
    const int parts = ((threads - first < team ? threads - first : team) + part - 1) / part;
    for (;; is_new = false) {
      Wait wait = EXITED;
      for (int n = 0; n < parts; ++n) {
        const Wait reached = run(first + part * (is_backwards ? parts - 1 - n : n), part, is_new);
        if (n) expect_same(wait, reached);
        if (reached.line) wait = reached;
      }
      if (wait.team != team) return wait;
    }
  }
};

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

extern "C" void wait_at(int line, int team) { pause_at({line, team}); }

extern "C" void run_fibers(void (*body)(int), int threads, int is_backwards, int* divergent_lines) {
  run_thread = body;
  Block{threads, bool(is_backwards), divergent_lines}.run(0, MAX_THREADS, true);
}
