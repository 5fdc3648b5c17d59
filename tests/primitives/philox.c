/* Random numbers element by element, against a plain Philox4x32-10 and libm. */
#include "inputs.h"

#include <math.h>

typedef struct block {
    uint32_t word[4];
} block;

static block philox(block counter, uint64_t key) {
    uint32_t low_key = (uint32_t)key;
    uint32_t high_key = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++) {
        uint64_t first = UINT64_C(0xd2511f53) * counter.word[0];
        uint64_t second = UINT64_C(0xcd9e8d57) * counter.word[2];
        counter = (block){{(uint32_t)(second >> 32) ^ counter.word[1] ^ low_key, (uint32_t)second,
                           (uint32_t)(first >> 32) ^ counter.word[3] ^ high_key, (uint32_t)first}};
        low_key += 0x9e3779b9;
        high_key += 0xbb67ae85;
    }
    return counter;
}

/* The three ten-round vectors of Random123's kat_vectors. */
TEST_ON(ONCE, the_reference_gives_the_published_answers) {
    const struct {
        block counter;
        uint64_t key;
        block answer;
    } known[] = {{{{0, 0, 0, 0}}, 0, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}},
                 {{{UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX}},
                  UINT64_MAX,
                  {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}}},
                 {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
                  0x299f31d0a4093822,
                  {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}}};
    for (int i = 0; i < COUNT_OF(known); i++) {
        block found = philox(known[i].counter, known[i].key);
        assert_memory_equal(&found, &known[i].answer, sizeof found);
    }
}

/* The value is also the counter's third word. */
typedef enum distribution { UNIFORM, NORMAL } distribution;

typedef struct sequence {
    distribution kind;
    evs_dtype dtype;
    uint64_t seed;
} sequence;

static uint64_t draw(sequence s, uint64_t element) {
    uint64_t number = element / (s.dtype == EVS_F64 ? 2 : 4);
    block bits = philox((block){{(uint32_t)number, (uint32_t)(number >> 32), s.kind, 0}}, s.seed);
    if (s.dtype != EVS_F64)
        return bits.word[element % 4];
    return bits.word[element % 2 * 2] | (uint64_t)bits.word[element % 2 * 2 + 1] << 32;
}

static double exact_uniform(sequence s, uint64_t element) {
    uint64_t bits = draw(s, element);
    double unit =
        s.dtype == EVS_F64 ? (double)(bits >> 11) * 0x1p-53 : (double)(bits >> 8) * 0x1p-24;
    return fmin(round_to(s.dtype, unit), 1 - epsilon_of(s.dtype) / 2);
}

static void check_normal(sequence s, uint64_t element, double found) {
    const long double pi = 3.14159265358979323846264338327950288L;
    long double range = s.dtype == EVS_F64 ? 0x1p64L : 0x1p32L;
    long double unit = ((long double)(draw(s, element & ~UINT64_C(1)) >> 1) + 0.5L) / (range / 2);
    long double radius = sqrtl(-2 * logl(unit));
    long double angle = 2 * pi * (long double)draw(s, element | 1) / range - pi / 4;
    double exact = (double)(radius * (element % 2 ? sinl(angle) : cosl(angle)));
    /* Rounding `unit` to the working precision moves a small radius by epsilon / radius. */
    double working = epsilon_of(s.dtype == EVS_F64 ? EVS_F64 : EVS_F32);
    double computing = working * (double)(3 * radius + 0.5L / radius);
    double storing = epsilon_of(s.dtype) / 2 * fmax(fabs(exact), smallest_normal_of(s.dtype));
    assert_near(found, exact, computing + storing);
}

static evs_tensor generate(sequence s, evs_tensor out, uint64_t offset) {
    assert_ok(
        (s.kind == NORMAL ? evs_normal : evs_uniform)(test_context(), &out, 0, 1, s.seed, offset));
    return out;
}

static void check_sequence(sequence s, int64_t count, uint64_t offset) {
    name_case("distribution %d, %lld %s from %llu", s.kind, (long long)count,
              evs_dtype_name(s.dtype), (unsigned long long)offset);
    scope of_case = begin_scope();
    const double *found = read_values(generate(s, new_tensor(s.dtype, DIMS(count)), offset));
    for (int64_t i = 0; i < count; i++) {
        if (s.kind == NORMAL)
            check_normal(s, offset + (uint64_t)i, found[i]);
        else
            assert_exactly(found[i], exact_uniform(s, offset + (uint64_t)i));
    }
    end_scope(of_case);
}

static void for_each_sequence(void (*check)(sequence s)) {
    FOR_EACH_FLOAT(dtype) {
        for (distribution kind = UNIFORM; kind <= NORMAL; kind++) {
            name_case("distribution %d, %s", kind, evs_dtype_name(dtype));
            scope of_sequence = begin_scope();
            check((sequence){kind, dtype, 0x299f31d0a4093822});
            end_scope(of_sequence);
        }
    }
}

static void check_seeds(sequence s) {
    check_sequence(s, is_quick_run() ? 1000 : 2 * TILE + 3, 1);
    const uint64_t seeds[] = {0, 1, UINT64_C(1) << 32, UINT64_MAX};
    for (int i = 0; i < COUNT_OF(seeds); i++) {
        s.seed = seeds[i];
        check_sequence(s, 67, 0);
    }
}

TEST(numbers_follow_the_reference_for_any_seed) {
    for_each_sequence(check_seeds);
}

/* The counter's low word wraps at element 2^33 for f64, and at 2^34 for the others. */
static void check_far_offsets(sequence s) {
    const int edges[] = {31, 32, 33, 34, 63};
    const uint64_t distances[] = {1, 6, 67, 128};
    for (int e = 0; e < COUNT_OF(edges); e++)
        for (int d = 0; d < (is_quick_run() ? 1 : COUNT_OF(distances)); d++)
            check_sequence(s, 300, (UINT64_C(1) << edges[e]) - distances[d]);
    check_sequence(s, 301, UINT64_MAX - 300);
    check_sequence(s, 1, UINT64_MAX);
}

TEST(offsets_carry_into_the_high_word_and_reach_the_last_element) {
    for_each_sequence(check_far_offsets);
}

static void check_shards(sequence s) {
    evs_tensor whole = generate(s, new_tensor(s.dtype, DIMS(160)), 0);
    for (int length = 0; length <= 70; length += is_quick_run() ? 23 : 1) {
        int offset = length * 3 % 67;
        name_case("distribution %d, %d %s from %d", s.kind, length, evs_dtype_name(s.dtype),
                  offset);
        scope of_case = begin_scope();
        evs_tensor shard = new_misaligned(s.dtype, length, length / 4 % 8);
        assert_holds(generate(s, shard, (uint64_t)offset), slice(whole, offset, length));
        end_scope(of_case);
    }
    assert_holds(generate(s, new_tensor(s.dtype, NO_DIMS), 5), slice(whole, 5, 1));
}

TEST(a_shard_of_any_length_and_alignment_is_a_slice_of_the_whole) {
    for_each_sequence(check_shards);
}

static void check_prefix_and_split(sequence s) {
    evs_tensor sixteen = generate(s, new_tensor(s.dtype, DIMS(16)), 0);
    assert_holds(generate(s, new_tensor(s.dtype, DIMS(7)), 0), slice(sixteen, 0, 7));

    const int64_t count = 2 * TILE + 2;
    const int64_t cut = TILE - 3;
    evs_tensor pieces = new_tensor(s.dtype, DIMS(count));
    generate(s, slice(pieces, cut, count - cut), (uint64_t)cut);
    generate(s, slice(pieces, 0, cut), 0);
    assert_holds(pieces, generate(s, new_tensor(s.dtype, DIMS(count)), 0));
}

TEST(seven_of_sixteen_and_a_split_at_an_odd_offset) {
    for_each_sequence(check_prefix_and_split);
}

static void check_layouts(sequence s) {
    dims shape = DIMS(3, is_quick_run() ? 5 : 173, 67);
    evs_tensor plain = generate(s, new_tensor(s.dtype, shape), 3);
    for (layout kind = MISALIGNED; kind < NUM_LAYOUTS; kind++) {
        name_case("distribution %d, %s, layout %d", s.kind, evs_dtype_name(s.dtype), kind);
        assert_holds(generate(s, new_in_layout(s.dtype, shape, kind), 3), plain);
    }
}

TEST(elements_count_in_row_major_order_in_every_layout) {
    for_each_sequence(check_layouts);
}

/* A search of seed 1 found the pairs whose first draws are the least and the greatest. */
TEST(normal_f32_reaches_past_six_sigma_and_down_to_zero) {
    const sequence s = {NORMAL, EVS_F32, 1};
    const uint64_t farthest = 1244430222;
    const uint64_t nearest = 3182546180;
    assert_int_equal(draw(s, farthest) >> 1, 0);
    assert_int_equal(draw(s, nearest) >> 1, INT32_MAX);
    check_sequence(s, 64, farthest - 32);
    check_sequence(s, 64, nearest - 32);

    const double *pair = read_values(generate(s, new_tensor(EVS_F32, DIMS(2)), farthest));
    assert_near(hypot(pair[0], pair[1]), sqrt(64 * log(2)), 1e-5);
    const double *tail = read_values(generate(s, new_tensor(EVS_F32, DIMS(2)), 844612788));
    assert_true(fmax(fabs(tail[0]), fabs(tail[1])) > 6);
}
