#include <inttypes.h>

#include "base/error.h"
#include "base/float_env.h"
#include "base/floats.h"
#include "core/order.h"
#include "core/overlap.h"
#include "core/tensor.h"
#include "tasks/backend.h"

static double largest_finite(evs_dtype dtype) {
    return float_at_rank(float_rank(INFINITY, dtype) - 1, dtype);
}

/* The rank of the type's least number that isn't below x. */
static int64_t rank_from(double x, evs_dtype dtype) {
    const int64_t nearest = float_rank(x, dtype);
    return nearest + (float_at_rank(nearest, dtype) < x);
}

__attribute__((noinline)) static evs_status set_uniform(evs_random_task *task, double low,
                                                        double high) {
    const evs_dtype dtype = task->out.dtype;
    const char *name = evs_dtype_name(dtype);
    EVS_REQUIRE(fabs(low) <= largest_finite(dtype), "low: %g is not finite in %s", low, name);
    EVS_REQUIRE(fabs(high) <= largest_finite(dtype), "high: %g is not finite in %s", high, name);
    EVS_REQUIRE(rank_from(low, dtype) < rank_from(high, dtype),
                "high: no %s number lies in [low, high) = [%.17g, %.17g)", name, low, high);
    task->least = float_at_rank(rank_from(low, dtype), dtype);
    task->most = float_at_rank(rank_from(high, dtype) - 1, dtype);
    task->halved = high - low > (dtype == EVS_F64 ? DBL_MAX : FLT_MAX);
    task->shift = task->halved ? low / 2 : low;
    task->scale = task->halved ? high / 2 - low / 2 : high - low;
    return EVS_OK;
}

__attribute__((noinline)) static evs_status set_normal(evs_random_task *task, double mean,
                                                       double std) {
    const evs_dtype dtype = task->out.dtype;
    const double deviations = dtype == EVS_F64 ? 9.5 : 6.7; /* just past the generator's reach */
    EVS_REQUIRE(fabs(mean) <= largest_finite(dtype), "mean: %g is not finite in %s", mean,
                evs_dtype_name(dtype));
    EVS_REQUIRE(std >= 0, "std: is %g, but must be 0 or more", std);
    EVS_REQUIRE(fabs(mean) + deviations * std <= largest_finite(dtype),
                "std: %g is so large that some numbers would overflow %s", std,
                evs_dtype_name(dtype));
    task->shift = mean;
    task->scale = std;
    return EVS_OK;
}

static evs_status generate(evs_context *context, const evs_tensor *out, evs_random_task task,
                           double first, double second) {
    EVS_REQUIRE_POINTER(context);
    EVS_TRY_AT(evs_check_tensor(context->device, out, EVS_FLOATS), "out: ");
    EVS_TRY_AT(evs_check_writable(out), "out: ");
    task.out = evs_make_view(out, evs_row_major_order(out->ndim));
    EVS_REQUIRE(task.out.count == 0 || (uint64_t)task.out.count - 1 <= UINT64_MAX - task.offset,
                "offset: %" PRIu64 " plus %" PRId64 " elements passes 2^64", task.offset,
                task.out.count);
    const fenv_t callers = evs_enter_default_floats();
    const evs_status status = (task.normal ? set_normal : set_uniform)(&task, first, second);
    evs_leave_default_floats(&callers);
    EVS_TRY(status);
    return task.out.count ? context->backend->random(context, &task) : EVS_OK;
}

evs_status evs_uniform(evs_context *context, const evs_tensor *out, double low, double high,
                       uint64_t seed, uint64_t offset) {
    return generate(context, out, (evs_random_task){.seed = seed, .offset = offset}, low, high);
}

evs_status evs_normal(evs_context *context, const evs_tensor *out, double mean, double std,
                      uint64_t seed, uint64_t offset) {
    return generate(context, out, (evs_random_task){.seed = seed, .offset = offset, .normal = true},
                    mean, std);
}
