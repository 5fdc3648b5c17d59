#include "modes.h"

#include "check.h"

#include <fenv.h>
#include <pthread.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { FLUSH_TO_ZERO = 0x8040, EXCEPTION_FLAGS = 0x3f };

static uint64_t float_controls(void) {
    return _mm_getcsr() & ~(unsigned)EXCEPTION_FLAGS;
}

static void flush_subnormals(void) {
    _mm_setcsr(_mm_getcsr() | FLUSH_TO_ZERO);
}
#elif defined(__aarch64__)
/* For results, f16 and inputs. With them go the default NaN, and the f16 that has no infinity. */
enum { FLUSH_TO_ZERO = 1 << 24 | 1 << 19 | 1, OTHER_FORMATS = 1 << 25 | 1 << 26 };

static uint64_t float_controls(void) {
    uint64_t controls = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(controls));
    return controls;
}

static void flush_subnormals(void) {
    __asm__ volatile("msr fpcr, %0" : : "r"(float_controls() | FLUSH_TO_ZERO | OTHER_FORMATS));
}
#else
static uint64_t float_controls(void) {
    return (uint64_t)fegetround();
}

static void flush_subnormals(void) {}
#endif

static const struct {
    int rounding;
    bool flush;
} odd_modes[NUM_ODD_MODES] = {
    {FE_TONEAREST, true}, {FE_UPWARD, false}, {FE_DOWNWARD, false}, {FE_TOWARDZERO, true}};

typedef struct call {
    int modes;
    evs_status (*work)(void *argument);
    void *argument;
    evs_status status;
    bool kept_modes;
} call;

static void *make_call(void *argument) {
    call *c = argument;
    int rounding = odd_modes[c->modes].rounding;
    (void)fesetround(rounding);
    if (odd_modes[c->modes].flush)
        flush_subnormals();
    uint64_t controls = float_controls();
    c->status = c->work(c->argument);
    c->kept_modes = float_controls() == controls && fegetround() == rounding;
    return NULL;
}

void run_in_odd_modes(int which, evs_status (*work)(void *argument), void *argument) {
    call c = {.modes = which, .work = work, .argument = argument};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, make_call, &c), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(c.status, EVS_OK);
    assert_true(c.kept_modes);
}
