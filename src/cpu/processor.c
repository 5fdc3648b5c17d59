/* The processor's name. */
#include <stdio.h>
#include <string.h>

#include "cpu/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>

static void find_name(char *name, size_t size) {
    unsigned words[13] = {0};
    for (unsigned i = 0, *r = words; i < 3; i++, r += 4)
        __get_cpuid(0x80000002U + i, &r[0], &r[1], &r[2], &r[3]);
    const char *brand = (const char *)words + strspn((const char *)words, " ");
    int length = (int)strlen(brand);
    while (length > 0 && brand[length - 1] == ' ')
        length--;
    if (length > 0)
        snprintf(name, size, "%.*s", length, brand);
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

enum { ARM_LIMITED = 0x41 };

/* These processors hold two numbers and no text. The cores of common servers get a name. */
static const struct {
    unsigned part;
    const char *name;
} ARM_CORES[] = {{0xd0c, "Neoverse N1"}, {0xd49, "Neoverse N2"}, {0xd8e, "Neoverse N3"},
                 {0xd40, "Neoverse V1"}, {0xd4f, "Neoverse V2"}, {0xd84, "Neoverse V3"}};

static void find_name(char *name, size_t size) {
    if (!(getauxval(AT_HWCAP) & HWCAP_CPUID)) /* whether Linux lets us read the register */
        return;
    uint64_t id = 0;
    __asm__ volatile("mrs %0, midr_el1" : "=r"(id));
    const unsigned implementer = id >> 24 & 0xff, part = id >> 4 & 0xfff;
    snprintf(name, size, "AArch64 implementer 0x%02x, part 0x%03x", implementer, part);
    for (size_t i = 0; i < sizeof ARM_CORES / sizeof *ARM_CORES; i++)
        if (implementer == ARM_LIMITED && part == ARM_CORES[i].part)
            snprintf(name, size, "Arm %s", ARM_CORES[i].name);
}

#else

static void find_name(const char *name, size_t size) {
    (void)name;
    (void)size;
}

#endif

void evs_processor_name(char *name, size_t size) {
    snprintf(name, size, "CPU");
    find_name(name, size);
}
