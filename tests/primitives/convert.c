/* evs_convert, between every pair of formats. */
#include "optimizer/storage.h"
#include "optimizer/strides.h"

#include <math.h>

typedef enum format {
    F32,
    F16,
    BF16,
    F16_MASTER,
    BF16_MASTER,
    SPLIT8,
    SPLIT16,
    SIGNED_CODES,
    UNSIGNED_CODES,
    NUM_FORMATS
} format;

static const evs_dtype types[NUM_FORMATS][2] = {
    {EVS_F32, 0},        {EVS_F16, 0},        {EVS_BF16, 0},
    {EVS_F16, EVS_F32},  {EVS_BF16, EVS_F32}, {EVS_BF16, EVS_I8},
    {EVS_BF16, EVS_I16}, {EVS_I8, EVS_I16},   {EVS_U8, EVS_I16}};

#define SHAPE DIMS(3, 5, GROUP)

/* Codes are row-major, and a master or remainder has the layout after that of its values. */
static evs_storage new_stored(format kind, dims shape, layout laid_out) {
    bool has_codes = kind >= SIGNED_CODES;
    evs_storage stored = {
        .values = new_laid_out(types[kind][0], shape, has_codes ? ROW_MAJOR : laid_out)};
    if (has_codes)
        stored.extra = new_tensor(EVS_I16, DIMS(count_elements(stored.values) / GROUP));
    else if (types[kind][1])
        stored.extra = new_laid_out(types[kind][1], shape,
                                    laid_out ? (layout)((laid_out + 1) % NUM_LAYOUTS) : ROW_MAJOR);
    return stored;
}

static void write_integers(evs_tensor tensor, int low, int count) {
    double *values = scratch_array(double, count_elements(tensor));
    for (int64_t i = 0; i < count_elements(tensor); i++)
        values[i] = low + (int)(random_bits((uint64_t)count, i) % (uint64_t)count);
    write_values(tensor, values);
}

/* Random contents, made without the library. */
static void fill_stored(evs_storage stored, bool with_signs) {
    if (bits_cut(stored) == CUT_INT8) {
        int low = stored.values.dtype == EVS_I8 && with_signs ? -128 : 0;
        write_integers(stored.values, low, (stored.values.dtype == EVS_I8 ? 128 : 256) - low);
        write_integers(stored.extra, 800, 100);
        return;
    }
    int64_t count = count_elements(stored.values);
    double *values = scratch_array(double, count);
    for (int64_t i = 0; i < count; i++) {
        double x =
            round_to(EVS_F32, ldexp(random_number(1, i), 12 - (int)(random_bits(2, i) % 40)));
        values[i] = with_signs ? x : fabs(x);
    }
    write_values(stored.values, values);
    int limit = stored.extra.dtype == EVS_I8 ? 128 : 32768;
    if (stored.extra.dtype == EVS_F32)
        write_values(stored.extra, values);
    else if (stored.extra.dtype)
        write_integers(stored.extra, -limit, 2 * limit);
}

static void assert_converts(evs_storage to, evs_storage from) {
    const double *exact = decode(from);
    assert_ok(evs_convert(test_context(), &to, &from));
    check_stores(HERE, "to", to, exact, TO_NEAREST);
    assert_memory_equal(decode(from), exact, (size_t)count_elements(from.values) * sizeof *exact);
}

static void check_pair(format to, format from, dims shape, layout of_to, layout of_from) {
    name_case("format %d in layout %d, from %d in %d", to, of_to, from, of_from);
    scope of_case = begin_scope();
    evs_storage source = new_stored(from, shape, of_from);
    fill_stored(source, to != UNSIGNED_CODES);
    assert_converts(new_stored(to, shape, of_to), source);
    end_scope(of_case);
}

TEST(every_pair_of_formats_rounds_to_nearest_in_any_layout) {
    for (int pair = 0; pair < NUM_FORMATS * NUM_FORMATS; pair += is_quick_run() ? 4 : 1) {
        format to = (format)(pair / NUM_FORMATS);
        format from = (format)(pair % NUM_FORMATS);
        check_pair(to, from, SHAPE, ROW_MAJOR, ROW_MAJOR);
        check_pair(to, from, SHAPE, (layout)(pair % NUM_LAYOUTS),
                   (layout)(pair / NUM_LAYOUTS % NUM_LAYOUTS));
    }
}

TEST(no_elements_tails_and_several_tiles) {
    for (format kind = 0; kind < NUM_FORMATS; kind++) {
        int64_t unit = kind >= SIGNED_CODES ? GROUP : 1;
        const int64_t counts[] = {0, unit, 13 * unit, 2 * (int64_t)TILE + 3 * unit};
        for (int i = 0; i < COUNT_OF(counts) - is_quick_run(); i++) {
            check_pair(kind, F32, DIMS(1, 1, counts[i]), ROW_MAJOR, ROW_MAJOR);
            check_pair(F32, kind, DIMS(1, 1, counts[i]), ROW_MAJOR, ROW_MAJOR);
        }
    }
}

TEST(f64_is_exact_or_rounded_once) {
    const dims shape = SHAPE;
    for (format kind = 0; kind < NUM_FORMATS; kind++) {
        name_case("format %d", kind);
        const evs_storage stored = new_stored(kind, shape, ROW_MAJOR);
        const evs_storage wide = {.values =
                                      new_laid_out(EVS_F64, shape, (layout)(kind % NUM_LAYOUTS))};
        const evs_storage again = new_stored(kind, shape, ROW_MAJOR);
        fill_stored(stored, true);
        assert_ok(evs_convert(test_context(), &wide, &stored));
        assert_holds(wide.values, new_decoded(stored));
        assert_converts(again, wide);
    }
    const evs_storage above_a_tie = {.values = new_tensor(EVS_F64, DIMS(3))};
    write_values(above_a_tie.values, (double[]){1 + 0x1p-8 + 0x1p-40, 1e300, 1e-300});
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_F64; dtype++) {
        const evs_storage rounded = {.values = new_tensor(dtype, DIMS(3))};
        assert_ok(evs_convert(test_context(), &rounded, &above_a_tie));
        assert_holds(rounded.values, above_a_tie.values);
    }
}

TEST(special_values_there_and_back) {
    const uint32_t magnitudes[] = {0, 0x00800000, 0x7f7fffff, 0x7f800000, 0x7f800001, 0x7fffffff};
    enum { ROWS = COUNT_OF(magnitudes) };
    for (format kind = 0; kind < NUM_FORMATS; kind++) {
        name_case("format %d", kind);
        uint32_t bits[ROWS][GROUP];
        for (int i = 0; i < ROWS * GROUP; i++)
            bits[i / GROUP][i % GROUP] =
                magnitudes[i / GROUP] | (uint32_t)(i % 2 && kind != UNSIGNED_CODES) << 31;
        evs_storage full = new_stored(F32, DIMS(1, ROWS, GROUP), ROW_MAJOR);
        evs_storage narrow = new_stored(kind, DIMS(1, ROWS, GROUP), ROW_MAJOR);
        write_bytes(full.values, bits);
        assert_converts(narrow, full);
        assert_converts(full, narrow);
    }
}

TEST(encoding_twice_changes_nothing) {
    for (format kind = SIGNED_CODES; kind <= UNSIGNED_CODES; kind++) {
        for (format detour = F32; detour <= BF16; detour += BF16) {
            evs_storage floats = new_stored(detour, SHAPE, ROW_MAJOR);
            evs_storage once = new_stored(kind, SHAPE, ROW_MAJOR);
            evs_storage twice = new_stored(kind, SHAPE, ROW_MAJOR);
            fill_stored(floats, kind == SIGNED_CODES);
            assert_converts(once, floats);
            assert_converts(floats, once);
            assert_converts(twice, floats);
            assert_holds(twice.values, once.values);
            assert_holds(twice.extra, once.extra);
        }
    }
}

static evs_storage with_dims_reversed(evs_storage codes) {
    evs_tensor t = codes.values;
    codes.values = strided_view(t, 0, DIMS(t.shape[2], t.shape[1], t.shape[0]),
                                DIMS(t.strides[2], t.strides[1], t.strides[0]));
    return codes;
}

TEST(groups_follow_the_memory_order_of_the_codes) {
    evs_storage floats = new_stored(F32, SHAPE, CHANNELS_LAST);
    evs_storage codes = new_stored(SIGNED_CODES, SHAPE, ROW_MAJOR);
    evs_storage floats_turned = with_dims_reversed(floats);
    evs_storage codes_turned = with_dims_reversed(codes);
    fill_stored(floats, true);
    assert_ok(evs_convert(test_context(), &codes_turned, &floats_turned));
    check_stores(HERE, "codes", codes, decode(floats), TO_NEAREST);
    assert_ok(evs_convert(test_context(), &floats_turned, &codes_turned));
    check_stores(HERE, "floats", floats, decode(codes), TO_NEAREST);
}

TEST(a_stale_master_gives_way_to_its_weight) {
    for (format kind = F16_MASTER; kind <= BF16_MASTER; kind++) {
        evs_storage stale = new_stored(kind, SHAPE, ROW_MAJOR);
        evs_storage full = new_stored(F32, SHAPE, ROW_MAJOR);
        fill_stored(stale, true);
        write_all(stale.values, 5);
        assert_ok(evs_convert(test_context(), &full, &stale));
        assert_all(full.values, 5);
    }
}

/* Ties above even and odd bf16 numbers of both signs, and the f32 numbers around them. */
static evs_storage new_near_ties(void) {
    const uint32_t lows[] = {0, 0x7f7f, 0x7f80, 0x7fff, 0x8000, 0x8001, 0x8080, 0xffff};
    const uint32_t highs[] = {0x3f80, 0x3f81, 0x3fff, 0xbf80, 0xbf81, 0x0000, 0x8000, 0x7f7e};
    uint32_t bits[64];
    for (int i = 0; i < 64; i++)
        bits[i] = highs[i / 8] << 16 | lows[i % 8];
    evs_storage ties = new_stored(F32, DIMS(1, 8, 8), ROW_MAJOR);
    write_bytes(ties.values, bits);
    return ties;
}

static void check_same_values(format to_kind, format from_kind) {
    name_case("format %d from %d", to_kind, from_kind);
    evs_storage ties = new_near_ties();
    evs_storage from = new_stored(from_kind, shape_of(ties.values), ROW_MAJOR);
    evs_storage to = new_stored(to_kind, shape_of(ties.values), ROW_MAJOR);
    assert_converts(from, ties);
    assert_converts(to, from); /* with values of its own, a tie may go the other way */

    to.values = from.values;
    evs_tensor half_before = new_clone(from.values);
    const double *exact = decode(from);
    assert_ok(evs_convert(test_context(), &to, &from));
    assert_holds(to.values, half_before);
    const double *found = decode(to);
    check_stores(HERE, "to", to, found, TO_NEAREST); /* the two halves agree */
    for (int i = 0; i < 64; i++) {
        bool is_tie = (f32_bits(exact[i]) & 0xffff) == 0x8000;
        double last_bits = to_kind == SPLIT8 ? 256 : is_tie;
        assert_near(f32_bits(found[i]), f32_bits(exact[i]), last_bits);
    }
}

TEST(a_shared_half_weight_stays_and_the_full_one_moves_by_its_last_bit_at_most) {
    const format sources[] = {BF16, BF16_MASTER, SPLIT8, SPLIT16};
    for (format to = BF16_MASTER; to <= SPLIT16; to++)
        for (int i = 0; i < COUNT_OF(sources); i++)
            check_same_values(to, sources[i]);
}

/* Bit for bit, through f32, which holds every format. */
static void check_optimizer_round_trip(storage kept) {
    model *m = stored_model(variant_group(1), kept, SHAPE);
    model *loaded = stored_model(m->group, kept, SHAPE);
    train(m, 3);
    evs_storage full = new_stored(F32, SHAPE, TRANSPOSED);
    for (int n = 0; n < NUM_STORED_NAMES; n++) {
        assert_converts(full, stored_of(m, 0, stored_names[n]));
        assert_converts(stored_of(loaded, 0, stored_names[n]), full);
    }
    write_all(state_of(loaded, 0, "step"), 3);
    assert_same_params(loaded, m);
}

TEST(an_optimizer_is_read_and_set_in_full_precision) {
    for_each_storage(check_optimizer_round_trip);
}
