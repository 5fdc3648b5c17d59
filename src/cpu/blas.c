/* Finds a CBLAS at first use, so that nothing else needs one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "cpu/cpu.h"

static void find_symbol(void *library, const char *name, void *function) {
    char prefixed[64];
    snprintf(prefixed, sizeof prefixed, "scipy_%s", name);
    void *symbol = dlsym(library, name);
    symbol = symbol ? symbol : dlsym(library, prefixed);
    memcpy(function, &symbol, sizeof symbol); /* ISO C has no cast for this */
}

static evs_status open_library(const char **name, void **library) {
    *name = getenv("EVENSTEP_BLAS");
    if (*name && **name) {
        *library = dlopen(*name, RTLD_NOW);
        return *library ? EVS_OK
                        : EVS_FAIL(EVS_UNAVAILABLE,
                                   "EVENSTEP_BLAS: %s; name a CBLAS library, or unset it and "
                                   "install OpenBLAS",
                                   dlerror());
    }
    /* The OpenBLAS of Python's wheels, whose symbols have a prefix, if the package has loaded it.
     */
    *library = dlopen(*name = "libscipy_openblas.so", RTLD_NOW | RTLD_NOLOAD);
    if (*library || (*library = dlopen(*name = "libopenblas.so.0", RTLD_NOW)))
        return EVS_OK;
    return EVS_FAIL(EVS_UNAVAILABLE,
                    "a matrix product on the CPU needs %s: install OpenBLAS (Debian and Ubuntu: "
                    "libopenblas0), or name another CBLAS library in EVENSTEP_BLAS",
                    *name);
}

/* The library is never closed: its threads may outlive the context. */
evs_status evs_cpu_load_blas(evs_context *context) {
    evs_cpu *cpu = context->state;
    const char *name = NULL;
    void *library = NULL;
    EVS_TRY(open_library(&name, &library));
    find_symbol(library, "cblas_sgemm", &cpu->sgemm);
    find_symbol(library, "cblas_dgemm", &cpu->dgemm);
    find_symbol(library, "cblas_ssyrk", &cpu->ssyrk);
    if (!cpu->sgemm || !cpu->dgemm)
        return EVS_FAIL(EVS_UNAVAILABLE,
                        "%s has no cblas_sgemm and cblas_dgemm; install OpenBLAS, or name a CBLAS "
                        "library with 32-bit integers in EVENSTEP_BLAS",
                        name);
    char *(*configuration)(void) = NULL;
    find_symbol(library, "openblas_get_config", &configuration);
    snprintf(context->blas, sizeof context->blas, "%s", configuration ? configuration() : name);
    return EVS_OK;
}
