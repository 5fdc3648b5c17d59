/* Allocation, copies, element types and tensor views. */
#include "support/harness.h"

TEST_ON(ONCE, types_have_sizes_and_names) {
    const struct {
        evs_dtype dtype;
        size_t size;
        const char *name;
    } types[] = {{EVS_F16, 2, "f16"},
                 {EVS_BF16, 2, "bf16"},
                 {EVS_F32, 4, "f32"},
                 {EVS_F64, 8, "f64"},
                 {EVS_COMPLEX64, 8, "complex64"},
                 {EVS_COMPLEX128, 16, "complex128"},
                 {EVS_BOOL, 1, "bool"},
                 {EVS_I8, 1, "i8"},
                 {EVS_I16, 2, "i16"},
                 {EVS_I32, 4, "i32"},
                 {EVS_I64, 8, "i64"},
                 {EVS_U8, 1, "u8"},
                 {EVS_U16, 2, "u16"},
                 {EVS_U32, 4, "u32"},
                 {EVS_U64, 8, "u64"},
                 {(evs_dtype)0, 0, "unknown"},
                 {(evs_dtype)99, 0, "unknown"}};
    for (int i = 0; i < COUNT_OF(types); i++) {
        assert_int_equal(evs_dtype_size(types[i].dtype), types[i].size);
        assert_string_equal(evs_dtype_name(types[i].dtype), types[i].name);
    }
}

TEST(bytes_survive_upload_copy_and_download) {
    const char text[] = "an odd number of bytes at odd places";
    char back[sizeof text] = "";
    evs_tensor first = new_misaligned(EVS_U8, sizeof text, 1);
    evs_tensor second = new_misaligned(EVS_U8, sizeof text, 3);
    assert_ok(evs_upload(test_context(), first.data, text, sizeof text));
    assert_ok(evs_copy(test_context(), second.data, first.data, sizeof text));
    assert_ok(evs_download(test_context(), back, second.data, sizeof text));
    assert_string_equal(back, text);
}

TEST(zero_bytes_need_no_memory) {
    void *memory = &memory;
    assert_ok(evs_alloc(test_context(), 0, &memory));
    assert_null(memory);
    assert_ok(evs_upload(test_context(), NULL, NULL, 0));
    assert_ok(evs_download(test_context(), NULL, NULL, 0));
    assert_ok(evs_copy(test_context(), NULL, NULL, 0));
    evs_free(test_context(), NULL);
}

TEST(a_context_works_on_after_running_out_of_memory) {
    void *memory = NULL;
    if (is_quick_run())
        skip(); /* sanitizers report the failed allocation itself */
    assert_fails(evs_alloc(test_context(), (size_t)1 << 60, &memory), EVS_OUT_OF_MEMORY, "",
                 "bytes");
    assert_fails(evs_alloc(test_context(), SIZE_MAX, &memory), EVS_OUT_OF_MEMORY, "", "bytes");
    evs_tensor tensor = new_tensor(EVS_F32, DIMS(9));
    assert_ok(evs_fill(test_context(), &tensor, 2));
    assert_all(tensor, 2);
}

TEST(new_tensors_and_views_are_row_major) {
    const int64_t shape[] = {2, 3, 5};
    const int64_t strides[] = {15, 5, 1};
    evs_tensor tensors[2];
    assert_ok(evs_tensor_alloc(test_context(), EVS_BF16, 3, shape, &tensors[0]));
    tensors[1] = evs_tensor_view(test_device(), tensors[0].data, EVS_BF16, 3, shape);
    write_all(tensors[0], 3);
    assert_all(tensors[1], 3);
    evs_free(test_context(), tensors[0].data);
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        assert_int_equal(tensors[i].dtype, EVS_BF16);
        assert_int_equal(tensors[i].device.type, test_device().type);
        assert_int_equal(tensors[i].ndim, 3);
        assert_memory_equal(tensors[i].shape, shape, sizeof shape);
        assert_memory_equal(tensors[i].strides, strides, sizeof strides);
    }
}

TEST(a_tensor_may_have_no_dimensions_or_no_elements) {
    evs_tensor tensor;
    assert_ok(evs_tensor_alloc(test_context(), EVS_F64, 0, NULL, &tensor));
    write_all(tensor, 0.1);
    assert_all(tensor, 0.1);
    evs_free(test_context(), tensor.data);
    assert_ok(evs_tensor_alloc(test_context(), EVS_F64, 2, (int64_t[]){3, 0}, &tensor));
    assert_null(tensor.data);
}

static evs_status try_tensor(evs_dtype dtype, int32_t ndim, const int64_t *shape) {
    evs_tensor tensor;
    return evs_tensor_alloc(test_context(), dtype, ndim, shape, &tensor);
}

TEST(bad_tensors_are_not_allocated) {
    const int64_t nine_ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    const int64_t overflowing[] = {INT64_C(1) << 32, INT64_C(1) << 32};
    assert_refused(try_tensor((evs_dtype)99, 1, nine_ones), "type", "99");
    assert_refused(try_tensor(EVS_F32, 9, nine_ones), "dim", "9");
    assert_refused(try_tensor(EVS_F32, 1, (int64_t[]){-3}), "shape", "-3");
    assert_refused(try_tensor(EVS_F32, 1, NULL), "shape", "NULL");
    assert_refused(try_tensor(EVS_F32, 2, overflowing), "shape", "");
    assert_refused(evs_tensor_alloc(test_context(), EVS_F32, 0, NULL, NULL), "tensor", "NULL");
}

TEST(null_pointers_are_refused) {
    void *device = new_tensor(EVS_U8, DIMS(1)).data;
    char host = 0;
    assert_refused(evs_alloc(NULL, 1, &device), "context", "NULL");
    assert_refused(evs_alloc(test_context(), 1, NULL), "memory", "NULL");
    assert_refused(evs_upload(NULL, device, &host, 1), "context", "NULL");
    assert_refused(evs_upload(test_context(), NULL, &host, 1), "to", "NULL");
    assert_refused(evs_upload(test_context(), device, NULL, 1), "from", "NULL");
    assert_refused(evs_download(test_context(), NULL, device, 1), "to", "NULL");
    assert_refused(evs_copy(test_context(), device, NULL, 1), "from", "NULL");
}
