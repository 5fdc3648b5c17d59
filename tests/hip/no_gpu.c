/* On a machine with no AMD GPU, a HIP build loads, says so, and still serves the CPU. */
#include <err.h>
#include <evenstep.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    int32_t gpus = -1;
    if (evs_gpu_type() != EVS_HIP)
        errx(EXIT_FAILURE, "the library was not built for HIP");
    if (evs_device_count(EVS_HIP, &gpus) != EVS_OK || gpus != 0)
        errx(EXIT_FAILURE, "counted %d GPUs: %s", gpus, evs_last_error());

    evs_context *context = NULL;
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.device.type = EVS_HIP;
    if (evs_context_create(&options, &context) != EVS_UNAVAILABLE)
        errx(EXIT_FAILURE, "the missing GPU was not reported as unavailable");
    printf("HIP without a GPU: %s\n", evs_last_error());

    if (evs_context_create(NULL, &context) != EVS_OK)
        errx(EXIT_FAILURE, "%s", evs_last_error());
    evs_context_destroy(context);
    return EXIT_SUCCESS;
}
