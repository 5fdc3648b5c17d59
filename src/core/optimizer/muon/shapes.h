/* Which matrices a parameter is. */
#ifndef EVS_CORE_OPTIMIZER_MUON_SHAPES_H
#define EVS_CORE_OPTIMIZER_MUON_SHAPES_H

#include "core/optimizer/muon/newton_schulz.h"
#include "core/optimizer/record.h"

/* It may change the record's order. */
evs_status evs_admit_matrices(evs_param_record *record, const evs_group *group);
evs_status evs_check_matrix_groups(const evs_param_record *record, const evs_group *group);

/* Each of a parameter's matrices has this many parts: those of the split, or one. */
int evs_count_parts(const evs_group *group);
evs_matrix_shape evs_logical_shape(const evs_param_record *record, const evs_group *group,
                                   int part);
evs_matrix_shape evs_shape_in_memory(const evs_param_record *record, const evs_group *group,
                                     int part);

evs_status evs_check_sides(evs_matrix_shape shape);
float evs_lr_factor(evs_matrix_shape shape, evs_lr_adjustment adjustment);

#endif
