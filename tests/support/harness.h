/* All that a test file needs. tests/README.md shows how to run and add tests. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include "check.h"
#include "hash.h"
#include "numbers.h"
#include "runner.h"
#include "scope.h"
#include "target.h"
#include "tensors.h"

#endif
