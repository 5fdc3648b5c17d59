/* Runs host arithmetic in the default floating-point environment, whatever rounding mode or
 * flush-to-zero the caller has set, and gives the caller's back. */
#ifndef EVS_BASE_FLOAT_ENV_H
#define EVS_BASE_FLOAT_ENV_H

#include <fenv.h>

/* The arithmetic between the two must be in a function that isn't inlined: compilers move it
 * across these calls otherwise. */
static inline fenv_t evs_enter_default_floats(void) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
#ifdef __aarch64__
    /* glibc leaves on the controls it doesn't know: another f16 format, and flushing of inputs. */
    __asm__ volatile("msr fpcr, xzr" : : : "memory");
#endif
    return callers;
}

static inline void evs_leave_default_floats(const fenv_t *callers) {
    fesetenv(callers);
#ifdef __aarch64__
    __asm__ volatile("msr fpcr, %0" : : "r"((unsigned long)callers->__fpcr) : "memory");
#endif
}

#endif
