/* Numbers as the text of a file's metadata. */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/float_env.h"
#include "core/optimizer/file/file.h"

#define FIELD(name, dtype)                                                                         \
    { #name, offsetof(evs_loss_scale, name), dtype }
const evs_field EVS_LOSS_SCALE_FIELDS[] = {
    FIELD(initial, EVS_F64),         FIELD(growth_factor, EVS_F64), FIELD(backoff_factor, EVS_F64),
    FIELD(growth_interval, EVS_I64), FIELD(min, EVS_F64),           FIELD(max, EVS_F64)};
#undef FIELD

bool evs_option_field(evs_rule rule, int32_t option, int32_t i, evs_key *room, evs_field *field) {
    evs_option_info info = EVS_OPTION_INFO_INIT;
    evs_describe_option(option, &info);
    *field = info.dtype
                 ? (evs_field){info.name, info.offset, info.dtype}
                 : (evs_field){info.name, info.offset + offsetof(evs_scalar, value), EVS_F64};
    if (info.count > 1) {
        snprintf(room->text, sizeof room->text, "%s[%d]", info.name, i);
        field->name = room->text;
        field->offset += (size_t)i * evs_dtype_size(info.dtype);
    }
    return info.rules >> rule & 1 && i < info.count;
}

/* The program's own would write a decimal comma, or round otherwise. */
typedef struct conventions {
    locale_t locale;
    fenv_t floats;
} conventions;

static conventions enter_plain(void) {
    return (conventions){uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0)),
                         evs_enter_default_floats()};
}

static void leave_plain(conventions own) {
    evs_leave_default_floats(&own.floats);
    freelocale(uselocale(own.locale));
}

static evs_key shortest_text(double number) {
    evs_key text;
    const conventions own = enter_plain();
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text.text, sizeof text.text, "%.*g", digits, number);
        if (f64_bits(strtod(text.text, NULL)) == f64_bits(number))
            break;
    }
    leave_plain(own);
    return text;
}

evs_key evs_field_text(const void *owner, evs_field field) {
    const void *at = (const char *)owner + field.offset;
    evs_key text;
    if (field.dtype == EVS_F64)
        text = shortest_text(*(const double *)at);
    else if (field.dtype == EVS_BOOL)
        snprintf(text.text, sizeof text.text, "%s", *(const bool *)at ? "true" : "false");
    else if (field.dtype == EVS_U64)
        snprintf(text.text, sizeof text.text, "%" PRIu64, *(const uint64_t *)at);
    else
        snprintf(text.text, sizeof text.text, "%" PRId64,
                 field.dtype == EVS_I32 ? *(const int32_t *)at : *(const int64_t *)at);
    return text;
}

/* Returns the text after it, or NULL if there is no such number. */
static const char *read_natural(const char *text, uint64_t most, uint64_t *number) {
    char *end = NULL;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && errno == 0 && *number <= most ? end : NULL;
}

static evs_status read_real(const char *text, double *number) {
    char *end = NULL;
    const conventions own = enter_plain();
    *number = strtod(text, &end);
    leave_plain(own);
    EVS_REQUIRE(end != text && !*end &&
                    (!text[strspn(text, "0123456789.eE+-")] || strcmp(text, "inf") == 0),
                "is \"%.40s\", not a number", text);
    return EVS_OK;
}

evs_status evs_read_field(const char *text, void *owner, evs_field field) {
    void *at = (char *)owner + field.offset;
    if (field.dtype == EVS_F64)
        return read_real(text, at);
    if (field.dtype == EVS_BOOL) {
        *(bool *)at = strcmp(text, "true") == 0;
        EVS_REQUIRE(*(bool *)at || strcmp(text, "false") == 0, "is \"%.40s\", not true or false",
                    text);
        return EVS_OK;
    }
    const uint64_t most = field.dtype == EVS_U64   ? UINT64_MAX
                          : field.dtype == EVS_I64 ? INT64_MAX
                                                   : INT32_MAX;
    uint64_t number = 0;
    const char *end = read_natural(text, most, &number);
    EVS_REQUIRE(end && !*end, "is \"%.40s\", not a whole number from 0 to %" PRIu64, text, most);
    if (field.dtype == EVS_I32)
        *(int32_t *)at = (int32_t)number;
    else
        *(uint64_t *)at = number;
    return EVS_OK;
}

evs_status evs_read_list(const char *text, int64_t *numbers, int32_t *count) {
    const char *rest = *text == '[' ? text + 1 : NULL;
    for (*count = 0; rest && *rest != ']' && *count < EVS_MAX_DIMS; ++*count) {
        rest += *count && *rest == ',' ? 1 + strspn(rest + 1, " ") : 0;
        rest = read_natural(rest, INT64_MAX, (uint64_t *)&numbers[*count]);
    }
    EVS_REQUIRE(rest && strcmp(rest, "]") == 0,
                "is \"%.100s\", not a list of up to %d whole numbers", text, EVS_MAX_DIMS);
    return EVS_OK;
}
