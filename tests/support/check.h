/* Assertions beyond cmocka's. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H

#include <evenstep.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct location {
    const char *file;
    int line;
} location;

#define HERE ((location){__FILE__, __LINE__})

_Noreturn void fail_at(location where, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Fails with a printf-style message unless the condition holds. */
#define expect(condition, ...) ((condition) ? (void)0 : fail_at(HERE, __VA_ARGS__))

#define assert_ok(call) check_status(HERE, call, EVS_OK, "", "")

/* The call fails, with a message that contains the argument's name and a word of the cause. */
#define assert_fails(call, status, argument, word) check_status(HERE, call, status, argument, word)
#define assert_refused(call, argument, word)                                                       \
    assert_fails(call, EVS_INVALID_ARGUMENT, argument, word)

#define assert_near(actual, expected, tolerance) check_near(HERE, actual, expected, tolerance)
#define assert_exactly(actual, expected) assert_near(actual, expected, 0)

void check_status(location where, evs_status actual, evs_status expected, const char *argument,
                  const char *word);
void check_near(location where, double actual, double expected, double tolerance);

/* Names the case that a test's loop has reached. The runner prints it if the test fails. */
void name_case(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *case_name(void);

#endif
