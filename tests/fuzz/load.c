/* For libFuzzer: any bytes as a checkpoint file. A load is refused and changes nothing, or leaves
 * an optimizer that steps. tools/check-fuzzer.sh runs it.
 *
 * The JSON and its length are the fuzzer's to break, but it would rarely keep the length right
 * while it edits the header. So an input that starts with a brace is a header, and ends at its
 * first zero byte; the tensors follow. */
#define _GNU_SOURCE
#include <evenstep.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PARAMS = 3, ROWS = 2, COLUMNS = 32, KINDS = 4 };

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition))

static void fail(const char *condition) {
    (void)fprintf(stderr, "failed: %s (%s)\n", condition, evs_last_error());
    abort();
}

static evs_context *context;
static float weights[PARAMS][ROWS * COLUMNS], grad[ROWS * COLUMNS];

/* Each kind has other formats and another memory order, so that one file is copied and converted.
 */
static evs_optimizer *new_optimizer(int kind) {
    evs_group groups[] = {EVS_GROUP_INIT(EVS_ADAMW), EVS_GROUP_INIT(EVS_SGD)};
    groups[1].momentum = 0.9;
    evs_param params[PARAMS];
    memset(weights, 0, sizeof weights);
    for (int i = 0; i < PARAMS; i++) {
        const int choice = (kind + i) % KINDS;
        params[i] = (evs_param)EVS_PARAM_INIT;
        params[i].name = (const char *[]){"a", "b", "c"}[i];
        params[i].group = i == 2;
        params[i].weight =
            evs_tensor_view((evs_device){EVS_CPU, 0}, weights[i], choice ? EVS_BF16 : EVS_F32, 2,
                            (int64_t[]){ROWS, COLUMNS});
        params[i].weight_format = (evs_weight_format[]){
            EVS_WEIGHTS_AUTO, EVS_WEIGHTS_SPLIT8, EVS_WEIGHTS_MASTER, EVS_WEIGHTS_SPLIT16}[choice];
        params[i].moment_format = choice < 2    ? EVS_MOMENTS_INT8
                                  : choice == 2 ? EVS_MOMENTS_F16
                                                : EVS_MOMENTS_F32;
        if (choice == 3)
            memcpy(params[i].weight.strides, (int64_t[]){1, ROWS}, 2 * sizeof(int64_t));
    }
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = groups;
    options.num_groups = 2;
    options.params = params;
    options.num_params = PARAMS;
    options.loss_scale = kind % 2 ? &(evs_loss_scale)EVS_LOSS_SCALE_INIT : NULL;
    evs_optimizer *optimizer = NULL;
    REQUIRE(evs_optimizer_create(context, &options, &optimizer) == EVS_OK);
    return optimizer;
}

static void step(evs_optimizer *optimizer) {
    const evs_tensor view =
        evs_tensor_view((evs_device){EVS_CPU, 0}, grad, EVS_F32, 2, (int64_t[]){ROWS, COLUMNS});
    for (int i = 0; i < PARAMS; i++)
        REQUIRE(evs_optimizer_set_grad(optimizer, i, &view) == EVS_OK);
    REQUIRE(evs_optimizer_step(optimizer, NULL) == EVS_OK);
}

static uint64_t add_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

static uint64_t hash_of(const evs_optimizer *optimizer) {
    uint64_t hash = add_bytes(1, weights, sizeof weights);
    for (int param = EVS_WHOLE_OPTIMIZER; param < PARAMS; param++) {
        evs_named_tensor list[EVS_MAX_STATE_TENSORS];
        int64_t count = 0;
        REQUIRE(evs_optimizer_list_state(optimizer, param, list, EVS_MAX_STATE_TENSORS, &count) ==
                EVS_OK);
        for (const evs_named_tensor *each = list; each < list + count; each++) {
            size_t size = evs_dtype_size(each->tensor.dtype);
            for (int32_t d = 0; d < each->tensor.ndim; d++)
                size *= (size_t)each->tensor.shape[d];
            hash = add_bytes(hash, each->tensor.data, size);
        }
    }
    return hash;
}

static evs_file_options file_options(bool with_weights) {
    return (evs_file_options){sizeof(evs_file_options), with_weights};
}

static void write_seed(const char *folder, int kind) {
    char path[1024];
    char bytes[1 << 14];
    (void)snprintf(path, sizeof path, "%s/seed-%d", folder, kind);
    evs_optimizer *optimizer = new_optimizer(kind);
    const evs_file_options options = file_options(kind / 2);
    step(optimizer);
    REQUIRE(evs_optimizer_save(optimizer, path, &options) == EVS_OK);
    evs_optimizer_destroy(optimizer);
    if (kind == 0)
        return;
    FILE *file = fopen(path, "r+b");
    uint64_t length = 0;
    REQUIRE(file && fread(&length, sizeof length, 1, file) == 1);
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    REQUIRE(freopen(path, "wb", file) && fwrite(bytes, 1, length, file) && fputc(0, file) == 0);
    REQUIRE(fwrite(bytes + length, 1, size - length, file) && fclose(file) == 0);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* If the last argument ends in a slash, it is the corpus, and gets a valid file of each kind. */
int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.threads = 1;
    options.isa = "scalar";
    REQUIRE(evs_context_create(&options, &context) == EVS_OK);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        grad[i] = (float)(i - 20);
    const char *last = (*argv)[*argc - 1];
    for (int kind = 0; *argc > 1 && last[strlen(last) - 1] == '/' && kind < KINDS; kind++)
        write_seed(last, kind);
    return 0;
}

static int as_file(const uint8_t *data, size_t size) {
    const int file = memfd_create("input", 0);
    const uint8_t *zero = size && *data == '{' ? memchr(data, 0, size) : NULL;
    if (zero) {
        const uint64_t length = (uint64_t)(zero - data);
        REQUIRE(write(file, &length, sizeof length) > 0 && write(file, data, length) > 0);
        size -= length + 1;
        data = zero + 1;
    }
    REQUIRE(write(file, data, size) == (ssize_t)size);
    return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const int file = as_file(data, size);
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    evs_optimizer *optimizer = new_optimizer((int)(size % KINDS));
    const evs_file_options options = file_options(size / KINDS % 2);
    const uint64_t before = hash_of(optimizer);
    const evs_status status = evs_optimizer_load(optimizer, path, &options);
    REQUIRE(status == EVS_OK || (status == EVS_INVALID_ARGUMENT && hash_of(optimizer) == before));
    step(optimizer);
    evs_optimizer_destroy(optimizer);
    close(file);
    return 0;
}
