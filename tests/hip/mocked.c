/* Runs the host's side of the back end on mocks of the HIP runtime and of hipBLAS. */
#include "mocked.h"

int main(void) {
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.device = GPU;
    evs_context *context = NULL;
    EXPECT_OK(evs_context_create(&options, &context));
    check_blas_loader(context); /* first, since Muon loads the BLAS too */
    check_launch_limit(context);
    evs_context_destroy(context);
    return EXIT_SUCCESS;
}
