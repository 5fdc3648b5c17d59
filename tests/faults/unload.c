/* Loads the library that argv[1] names, works on two threads, closes it, and lives on. */
#include <dlfcn.h>
#include <evenstep.h>
#include <string.h>
#include <time.h>

#define FIND(library, name)                                                                        \
    __typeof__(name) *name##_found = NULL;                                                         \
    memcpy(&name##_found, (void *[]){dlsym(library, #name)}, sizeof(void *))

static bool fill_on_two_threads(void *library) {
    static float numbers[1 << 20];
    FIND(library, evs_context_create);
    FIND(library, evs_context_destroy);
    FIND(library, evs_fill);
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.threads = 2;
    evs_context *context = NULL;
    const evs_tensor all = {numbers, EVS_F32, 1, {EVS_CPU, 0}, {1 << 20}, {1}};
    const bool fine = evs_context_create_found(&options, &context) == EVS_OK &&
                      evs_fill_found(context, &all, 1) == EVS_OK;
    evs_context_destroy_found(context);
    return fine && numbers[12345] == 1;
}

int main(int argc, char **argv) {
    for (int round = 0; round < 3; round++) {
        void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
        if (!library || !fill_on_two_threads(library) || dlclose(library) != 0)
            return 1;
        nanosleep(&(struct timespec){0, 50000000}, NULL); /* while the idle thread still spins */
    }
    return 0;
}
