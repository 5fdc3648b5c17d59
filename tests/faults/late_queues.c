/* The CPU as a device whose three queues run as late as they may, and in any order that their
 * events allow. A missing wait then gives wrong bits every time, and with no GPU. */
#include "optimizer/offloading.h"
#include "optimizer/saving.h"
#include "support/dice.h"
#include "tasks/backend.h"

#include <string.h>

enum { QUEUES = 3, MOST_WAITING = 1 << 15 };

typedef struct position {
    evs_queue queue;
    int64_t count; /* of its operations that must have run */
} position;

typedef struct operation {
    void (*run)(void *task); /* NULL: it only waits */
    void *task;
    position after;
} operation;

struct evs_queues {
    position events[EVS_BUS_EVENTS];
};

static struct {
    operation operations[MOST_WAITING];
    int64_t queued, done;
} queues[QUEUES];

static const evs_backend *cpu;
static int eagerness; /* which queue goes first, and which second */

static bool run_one(evs_queue queue) {
    const operation *next = &queues[queue].operations[queues[queue].done % MOST_WAITING];
    if (queues[queue].done == queues[queue].queued ||
        queues[next->after.queue].done < next->after.count)
        return false;
    if (next->run)
        next->run(next->task);
    free(next->task);
    queues[queue].done++;
    return true;
}

static void finish(evs_queue queue) {
    static const evs_queue ORDERS[][QUEUES] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                               {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    const evs_queue *order = ORDERS[eagerness];
    while (queues[queue].done < queues[queue].queued)
        expect(run_one(order[0]) || run_one(order[1]) || run_one(order[2]), "the queues are stuck");
}

static evs_status enqueue(evs_queue queue, operation next, const void *task, size_t size) {
    expect(queues[queue].queued - queues[queue].done < MOST_WAITING, "a queue is full");
    next.task = malloc(size + 1);
    expect(next.task, "out of memory");
    memcpy(next.task, task, size);
    queues[queue].operations[queues[queue].queued++ % MOST_WAITING] = next;
    return EVS_OK;
}

#define KERNELS(X)                                                                                 \
    X(add, evs_add_task)                                                                           \
    X(sum, evs_sum_task)                                                                           \
    X(fold, evs_fold_task)                                                                         \
    X(prepare, evs_prepare_task)                                                                   \
    X(update, evs_update_task)                                                                     \
    X(reduce, evs_update_task)                                                                     \
    X(conclude, evs_prepare_task)                                                                  \
    X(blend, evs_blend_task)                                                                       \
    X(normalise_rows, evs_rows_task)                                                               \
    X(matrix_stage, evs_matrix_task)                                                               \
    X(rescale, evs_rescale_task)                                                                   \
    X(norm, evs_norm_task)                                                                         \
    X(fill, evs_fill_task) X(convert, evs_convert_task) X(matmul, evs_matmul_task)

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a type */
#define LATE_KERNEL(name, type)                                                                    \
    static void run_##name(void *task) {                                                           \
        assert_ok(cpu->name(test_context(), task));                                                \
    }                                                                                              \
    static evs_status late_##name(evs_context *context, const type *task) {                        \
        (void)context;                                                                             \
        return enqueue(EVS_QUEUE_WORK, (operation){.run = run_##name}, task, sizeof *task);        \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
KERNELS(LATE_KERNEL)

typedef struct move {
    void *to;
    const void *from; /* NULL: the bytes are here */
    size_t bytes;
    char sent[2048];
} move;

static void run_move(void *task) {
    const move *m = task;
    memcpy(m->to, m->from ? m->from : m->sent, m->bytes);
}

static evs_status copy_on(evs_context *context, evs_queues *own, evs_queue queue, void *to,
                          const void *from, size_t bytes) {
    (void)context, (void)own;
    return enqueue(queue, (operation){.run = run_move}, &(move){to, from, bytes, ""}, sizeof(move));
}

static evs_status late_copy(evs_context *context, void *to, const void *from, size_t bytes) {
    return copy_on(context, NULL, EVS_QUEUE_WORK, to, from, bytes);
}

static evs_status late_send(evs_context *context, void *to, const void *from, size_t bytes) {
    (void)context;
    move m = {to, NULL, bytes, ""};
    expect(bytes <= sizeof m.sent, "%zu bytes are sent", bytes);
    memcpy(m.sent, from, bytes);
    return enqueue(EVS_QUEUE_WORK, (operation){.run = run_move}, &m, sizeof m);
}

static evs_status synchronize(evs_context *context) {
    (void)context;
    finish(EVS_QUEUE_WORK);
    return EVS_OK;
}

static void late_free(evs_context *context, void *memory) {
    finish(EVS_QUEUE_WORK);
    cpu->free(context, memory);
}

static evs_status drain(evs_context *context, evs_queues *own) {
    (void)context, (void)own;
    finish(EVS_QUEUE_IN);
    finish(EVS_QUEUE_OUT);
    return EVS_OK;
}

static void unpin(evs_context *context, void *memory) {
    (void)memory;
    synchronize(context);
    drain(context, NULL);
}

static evs_status open_queues(evs_context *context, evs_queues **own) {
    (void)context;
    static evs_queues only;
    *own = &only;
    return EVS_OK;
}

static void close_queues(evs_context *context, evs_queues *own) {
    drain(context, own);
}

static evs_status signal_event(evs_context *context, evs_queues *own, evs_queue queue, int event) {
    (void)context;
    own->events[event] = (position){queue, queues[queue].queued};
    return EVS_OK;
}

static evs_status await_event(evs_context *context, evs_queues *own, evs_queue queue, int event) {
    (void)context;
    return enqueue(queue, (operation){.after = own->events[event]}, "", 0);
}

static void make_late(evs_context *context) {
    static evs_backend late;
    static evs_bus bus;
    cpu = context->backend;
    bus = (evs_bus){cpu->bus->pin, unpin,   cpu->bus->is_pinned, open_queues, close_queues,
                    drain,         copy_on, signal_event,        await_event};
    late = *cpu;
    late.bus = &bus;
    late.copy = late_copy;
    late.send = late_send;
    late.synchronize = synchronize;
    late.free = late_free;
#define USE_LATE_KERNEL(name, type) late.name = late_##name;
    KERNELS(USE_LATE_KERNEL)
    context->backend = &late;
}

TEST_ON(ONCE, offloading_waits_for_all_that_it_must) {
    make_late(test_context());
    for (int64_t seed = 0; seed < cases_wanted("EVENSTEP_TEST_CASES", is_quick_run() ? 3 : 54);
         seed++) {
        eagerness = (int)(seed / 3 % 6);
        check_random_offloading(100 + (uint64_t)seed);
    }
}

/* To the library it is a GPU, whose memory it may not touch itself. */
static evs_optimizer *new_far_optimizer(evs_context *context, evs_tensor weight,
                                        evs_tensor moment) {
    weight.device = moment.device = context->device;
    const evs_group group = EVS_GROUP_INIT(EVS_LION);
    evs_param param = EVS_PARAM_INIT;
    param.weight = weight;
    param.state = &(evs_named_tensor){"exp_avg", moment};
    param.num_state = 1;
    param.moment_format = moment.dtype == EVS_BF16 ? EVS_MOMENTS_BF16 : EVS_MOMENTS_F32;
    model *m = new_model(group);
    m->context = context;
    *add_param(m, weight, NO_GRAD) = param;
    return optimizer_of(m);
}

static evs_context *new_far_context(void) {
    evs_context *context = new_context(target_options());
    make_late(context);
    context->device.type = EVS_CUDA;
    eagerness = 0;
    return context;
}

TEST_ON(ONCE, files_wait_for_each_half_of_their_staging) {
    const int64_t count = is_quick_run() ? 1100000 : 3300000; /* 2 or 4 chunks */
    evs_context *context = new_far_context();
    const evs_tensor from[] = {new_tensor(EVS_F32, DIMS(count)),
                               new_strided(EVS_F32, DIMS(count), DIMS(-1))};
    const evs_tensor to[] = {new_strided(EVS_F32, DIMS(count), DIMS(-1)),
                             new_tensor(EVS_BF16, DIMS(count))};
    write_random(from[0], 1, 1);
    write_random(from[1], 2, 1);
    const char *path = new_path();
    const evs_file_options options = file_options(WITH_WEIGHTS);
    assert_ok(evs_optimizer_save(new_far_optimizer(context, from[0], from[1]), path, &options));
    assert_ok(evs_optimizer_load(new_far_optimizer(context, to[0], to[1]), path, &options));
    assert_holds(to[0], from[0]);
    assert_holds(to[1], from[1]);
}

static evs_status broken_copy(evs_context *context, void *to, const void *from, size_t bytes) {
    return bytes > 8 ? EVS_DEVICE_ERROR : late_copy(context, to, from, bytes);
}

TEST_ON(ONCE, after_a_load_that_fails_midway_only_another_load_is_taken) {
    evs_context *context = new_far_context();
    evs_optimizer *optimizer =
        new_far_optimizer(context, new_tensor(EVS_F32, DIMS(9)), new_tensor(EVS_F32, DIMS(9)));
    const char *path = new_path();
    assert_ok(evs_optimizer_save(optimizer, path, NULL));
    ((evs_backend *)context->backend)->copy = broken_copy;
    assert_int_equal(evs_optimizer_load(optimizer, path, NULL), EVS_DEVICE_ERROR);
    ((evs_backend *)context->backend)->copy = late_copy;
    assert_refused(evs_optimizer_step(optimizer, NULL), "optimizer", "load again");
    assert_refused(evs_optimizer_save(optimizer, path, NULL), "optimizer", "load again");
    assert_ok(evs_optimizer_load(optimizer, path, NULL));
    assert_ok(evs_optimizer_step(optimizer, NULL));
}
