/* The table EVS_KERNELS, for the instruction set and precision that the build names. */
#include "cpu/kernels.h"

#include "cpu/loops/add.h"
#include "cpu/loops/blend.h"
#include "cpu/loops/matrices.h"
#include "cpu/loops/random.h"
#include "cpu/loops/reduce.h"
#include "cpu/loops/report.h"
#include "cpu/loops/update.h"

#if EVS_REAL_BITS == 32

#include "cpu/loops/convert.h"
#include "cpu/loops/fill.h"

const evs_f32_kernels EVS_KERNELS = {.update = update_tile,
                                     .reduce = reduce_tile,
                                     .report = report_tile,
                                     .blend = blend_tile,
                                     .add = add_tile,
                                     .matrix_stage = matrix_tile,
                                     .random = random_tile,
                                     .fill = fill_tile,
                                     .convert = convert_tile,
                                     .rescale = rescale_tile,
                                     .normalise_rows = normalise_rows,
                                     .cast = cast_range};

#else

#include "cpu/loops/checksum.h"
#include "cpu/loops/compare.h"
#include "cpu/loops/prepare.h"
#include "cpu/loops/sum.h"

const evs_f64_kernels EVS_KERNELS = {.update = update_tile,
                                     .reduce = reduce_tile,
                                     .report = report_tile,
                                     .blend = blend_tile,
                                     .add = add_tile,
                                     .matrix_stage = matrix_tile,
                                     .random = random_tile,
                                     .prepare = prepare_all,
                                     .conclude = conclude_one,
                                     .sum_pair = sum_tile_pair,
                                     .fold = fold_all,
                                     .norm = norm_part,
                                     .checksum = checksum_tile,
                                     .compare = compare_tile,
                                     .conclude_comparison = conclude_comparison};

#endif
