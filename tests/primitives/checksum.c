/* evs_checksum, and the optimizer's on top of it. */
#include "optimizer/storage.h"

#include <string.h>

static uint64_t checksum_of(evs_tensor tensor) {
    uint64_t checksum = 0;
    assert_ok(evs_checksum(test_context(), &tensor, 1, &checksum));
    return checksum;
}

/* As docs/arithmetic.md has it. */
static uint64_t reference(evs_tensor tensor) {
    const size_t size = (size_t)count_elements(tensor) * evs_dtype_size(tensor.dtype);
    const char *bytes = read_bytes(tensor);
    uint64_t sum = 0;
    for (size_t i = 0; 8 * i < size; i++) {
        uint64_t x = 0;
        memcpy(&x, bytes + 8 * i, size - 8 * i < 8 ? size - 8 * i : 8);
        x += i * 0xd1342543de82ef95U + 0x9e3779b97f4a7c15U;
        x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
        x = (x ^ x >> 27) * 0x94d049bb133111ebU;
        sum += x ^ x >> 31;
    }
    return sum;
}

static evs_tensor scrambled(evs_tensor tensor) {
    const size_t size = (size_t)count_elements(tensor) * evs_dtype_size(tensor.dtype);
    uint8_t *bytes = read_bytes(tensor);
    for (size_t i = 0; i < size; i++)
        bytes[i] =
            (uint8_t)((uint32_t)i * 2654435761U >> 24 & (tensor.dtype == EVS_BOOL ? 1 : 255));
    write_bytes(tensor, bytes);
    return tensor;
}

TEST(every_type_and_layout_gives_the_reference) {
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_U64; dtype++) {
        name_case("%s", evs_dtype_name(dtype));
        const evs_tensor tensors[] = {
            scrambled(new_tensor(dtype, DIMS(5 * TILE + 3))),
            new_tensor(dtype, DIMS(0)),
            scrambled(new_tensor(dtype, NO_DIMS)),
            scrambled(new_misaligned(dtype, 77, 1)),
            scrambled(new_strided(dtype, DIMS(37, 5), DIMS(1, 37))),
            scrambled(new_strided(dtype, DIMS(3, 4, 5), DIMS(50, -10, 2)))};
        uint64_t checksums[COUNT_OF(tensors)];
        assert_ok(evs_checksum(test_context(), tensors, COUNT_OF(tensors), checksums));
        for (int i = 0; i < COUNT_OF(tensors); i++)
            assert_int_equal(checksums[i], reference(tensors[i]));
    }
}

TEST(swapped_elements_and_the_other_zero_show) {
    const evs_tensor tensor = new_filled(EVS_F64, DIMS(4), 0);
    const uint64_t zeros = checksum_of(tensor);
    write_value(tensor, 1, -0.0);
    const uint64_t second = checksum_of(tensor);
    write_values(tensor, (double[]){0, 0, -0.0, 0});
    assert_true(zeros != second && second != checksum_of(tensor));
}

TEST(bad_arguments_are_refused) {
    evs_tensor tensor = new_tensor(EVS_F32, DIMS(4));
    uint64_t checksum = 0;
    assert_ok(evs_checksum(test_context(), NULL, 0, NULL));
    assert_refused(evs_checksum(NULL, &tensor, 1, &checksum), "context", "NULL");
    assert_refused(evs_checksum(test_context(), NULL, 1, &checksum), "tensors", "NULL");
    assert_refused(evs_checksum(test_context(), &tensor, 1, NULL), "checksums", "NULL");
    assert_refused(evs_checksum(test_context(), &tensor, -1, &checksum), "count", "");
    tensor.data = NULL;
    assert_refused(evs_checksum(test_context(), &tensor, 1, &checksum), "tensors[0]", "NULL");
}

static uint64_t checksum_of_model(model *m) {
    uint64_t checksum = 0;
    assert_ok(evs_optimizer_checksum(optimizer_of(m), &checksum));
    return checksum;
}

TEST(recorded_checksum_of_an_optimizer) {
    model *m = stored_model(lively_group(EVS_ADAMW), SPLIT8_INT8, DIMS(40, 64));
    train(m, 2);
    name_case("checksum");
    assert_recorded_hash(checksum_of_model(m));
}

/* Two ranks in turn: the first leaves its numbers, and the second takes the larger ones. */
typedef struct wire {
    uint64_t numbers[2][64];
    int calls, rank;
} wire;

static bool all_reduce(void *user, uint64_t *numbers, int64_t count) {
    wire *w = user;
    uint64_t *kept = w->numbers[w->calls++];
    for (int64_t i = 0; i < count; i++)
        numbers[i] = kept[i] = w->rank && kept[i] > numbers[i] ? kept[i] : numbers[i];
    return true;
}

static evs_status compare(model *a, model *b, evs_difference *difference) {
    wire w = {0};
    assert_ok(evs_optimizer_check_replicas(optimizer_of(a), all_reduce, &w, difference));
    w.calls = 0;
    w.rank = 1;
    return evs_optimizer_check_replicas(optimizer_of(b), all_reduce, &w, difference);
}

TEST(replicas_must_agree_in_their_loss_scale) {
    model *a = plain_model();
    model *b = plain_model();
    add_loss_scale(a);
    add_loss_scale(b)->initial = 4;
    evs_difference difference;
    assert_ok(compare(a, b, &difference));
    assert_int_equal(difference.param, WHOLE);
    assert_string_equal(difference.name, "loss_scale");
}

TEST(replicas_name_the_first_tensor_that_differs) {
    model *a = plain_model();
    model *b = plain_model();
    train(a, 2);
    train(b, 2);
    evs_difference difference;
    assert_ok(compare(a, b, &difference));
    assert_true(!difference.name);
    assert_int_equal(checksum_of_model(a), checksum_of_model(b));

    write_value(state_of(b, 2, "weight"), 0, 7);
    write_value(state_of(b, 1, "exp_avg_sq"), 3, 7);
    assert_ok(compare(a, b, &difference));
    assert_int_equal(difference.param, 1);
    assert_string_equal(difference.name, "exp_avg_sq");
    assert_int_not_equal(checksum_of_model(a), checksum_of_model(b));
    assert_refused(compare(a, constant_model(EVS_ADAMW, 1, 1), &difference), "optimizer",
                   "replica");
}
