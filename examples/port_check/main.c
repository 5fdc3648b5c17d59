/* Checks a port of layer normalisation against an f64 reference on the CPU. The port runs on the
 * GPU if there is one. Exits with 0 if the sloppy version is caught and the careful one passes. */
#include "check.h"
#include "layer_norm.h"

#include <stdio.h>

static const int64_t shape[] = {ROWS, COLUMNS};
static const size_t elements = (size_t)ROWS * COLUMNS;

static evs_context *open_context(const char *role, evs_device_type type, const char *isa) {
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.device.type = type;
    options.isa = isa;
    evs_context *context = NULL;
    check(evs_context_create(&options, &context));
    evs_context_info info = EVS_CONTEXT_INFO_INIT;
    check(evs_context_get_info(context, &info));
    printf("%s: %s (%s)\n", role, info.name, info.isa);
    return context;
}

static evs_tensor new_tensor(evs_context *context, evs_dtype dtype) {
    evs_tensor tensor;
    check(evs_tensor_alloc(context, dtype, 2, shape, &tensor));
    return tensor;
}

/* A seed gives the same bits on every device, so inputs need no files and no copies. */
static evs_tensor new_input(evs_context *context) {
    evs_tensor input = new_tensor(context, EVS_F32);
    check(evs_normal(context, &input, /* mean */ 100, /* std */ 1, /* seed */ 42, 0));
    return input;
}

static evs_tensor upload(evs_context *context, const evs_tensor *host) {
    evs_tensor copy = new_tensor(context, host->dtype);
    check(evs_upload(context, copy.data, host->data, elements * evs_dtype_size(host->dtype)));
    return copy;
}

static void reference_row(double *out, const float *in) {
    double mean = 0, variance = 0;
    for (int i = 0; i < COLUMNS; i++)
        mean += (double)in[i] / COLUMNS;
    for (int i = 0; i < COLUMNS; i++)
        variance += pow(in[i] - mean, 2) / COLUMNS;
    for (int i = 0; i < COLUMNS; i++)
        out[i] = (in[i] - mean) / sqrt(variance);
}

static void run_port(const evs_tensor *out, const evs_tensor *in, bool sloppy) {
#ifdef HAVE_CUDA
    if (in->device.type == EVS_CUDA) {
        const char *failure = layer_norm_cuda(out->data, in->data, sloppy);
        if (failure)
            errx(EXIT_FAILURE, "the kernel did not start: %s", failure);
        return;
    }
#endif
    for (size_t at = 0; at < elements; at += COLUMNS)
        layer_norm_row((float *)out->data + at, (const float *)in->data + at, sloppy);
}

static bool passes(evs_context *context, const char *name, const evs_tensor *actual,
                   const evs_tensor *expected, double tolerance) {
    evs_compare_options options = EVS_COMPARE_OPTIONS_INIT;
    options.name = name;
    options.rtol = options.atol = tolerance;
    evs_compare_report report = EVS_COMPARE_REPORT_INIT;
    check(evs_compare(context, actual, expected, &options, &report));
    printf("\n%s\n", report.message);
    return report.ok;
}

/* As integers, two floats are equal only if every bit is. */
static bool same_bits(evs_context *context, evs_tensor actual, evs_tensor expected) {
    actual.dtype = expected.dtype = EVS_U32;
    return passes(context, "input bits", &actual, &expected, 0);
}

int main(void) {
    int32_t gpus = 0;
    if (evs_device_count(EVS_CUDA, &gpus) != EVS_OK)
        warnx("using the CPU: %s", evs_last_error());
    evs_context *host = open_context("reference", EVS_CPU, "scalar");
    evs_context *port = open_context("port", gpus > 0 ? EVS_CUDA : EVS_CPU, NULL);

    evs_tensor host_input = new_input(host), reference = new_tensor(host, EVS_F64);
    for (size_t at = 0; at < elements; at += COLUMNS)
        reference_row((double *)reference.data + at, (const float *)host_input.data + at);

    evs_tensor input = new_input(port), output = new_tensor(port, EVS_F32);
    evs_tensor expected_input = upload(port, &host_input), expected = upload(port, &reference);
    bool as_intended = same_bits(port, input, expected_input);
    run_port(&output, &input, true);
    as_intended &= !passes(port, "sloppy layer norm", &output, &expected, 1e-3);
    run_port(&output, &input, false);
    as_intended &= passes(port, "careful layer norm", &output, &expected, 1e-3);

    evs_free(port, input.data);
    evs_free(port, output.data);
    evs_free(port, expected_input.data);
    evs_free(port, expected.data);
    evs_free(host, host_input.data);
    evs_free(host, reference.data);
    evs_context_destroy(port);
    evs_context_destroy(host);
    return as_intended ? EXIT_SUCCESS : EXIT_FAILURE;
}
