"""Which cases, shapes and constants the check tries. Update this when the kernels change.

A case is "SUITE CASE", as `plain_runner --list` prints it.
"""

# The first comparison with the CPU: every kernel once, in a few seconds.
QUICK_CASES = [
    "known_values per_sample_weights_scale_a_sum_and_its_gradient",
    "known_values no_pooling_gives_a_row_per_id",
    "known_values narrow_and_odd_widths_lie_side_by_side",
    "gpu_forward loads_in_flight",
    "gpu_forward long_bags_among_short_ones",
    "gpu_forward formats_in_every_kind_of_tile",
    "gpu_forward unpooled_formats_share_their_faults",
    "gpu_backward tables_against_the_sorts_tiles",
    "gpu_backward rows_against_tiles_and_slots",
    "gpu_backward levels_of_hot_rows",
    "max_pooling hot_rows_that_sum_mean_and_max_features_share",
    "gpu_forward fixed_lengths_per_launch",
    "optimizers every_path_and_thread_count_gives_the_same_bits",
    "fused_steps rows_around_each_number_of_terms",
    "norms random_gradients_have_the_same_norms_on_every_path",
    "transfers chosen_rows_move_and_the_last_repeat_wins",
    "gpu_memory device_matrix_is_quantised_and_takes_quantised_rows",
    "initialisation normal_values_do_not_depend_on_path_or_threads",
]

# Between them, these run every kernel and every use of shared memory.
SANITIZED_CASES = [
    "gpu_forward rounds_of_staged_ids",
    "gpu_forward runs_of_short_bags",
    "gpu_forward long_bags_among_short_ones",
    "gpu_forward formats_in_every_kind_of_tile",
    "gpu_forward unpooled_formats_share_their_faults",
    "gpu_backward tables_against_the_sorts_tiles",
    "gpu_backward chunks_that_a_block_shares",
    "gpu_backward rows_against_tiles_and_slots",
    "gpu_forward maxima_in_every_kind_of_tile",
    "gpu_forward fixed_lengths_per_launch",
    "gpu_backward winners_in_every_kind_of_chunk",
    "max_pooling fused_steps_and_norms_of_random_micro_batches",
    "addressing tables_lie_at_any_byte_in_any_order",
    "addressing rows_on_both_sides_of_2_to_the_32_stay_apart",
    "bad_batches lowest_fault_is_named_across_many_blocks",
    "known_values no_pooling_gives_a_row_per_id",
    "optimizers every_path_and_thread_count_gives_the_same_bits",
    "failed_steps a_bad_sparse_gradient_is_refused",
    "fused_steps rows_around_each_number_of_terms",
    "gpu_step vectors_that_a_lane_holds",
    "gpu_step runs_past_the_end_of_a_tile",
    "failed_fused_steps a_non_finite_upstream_value_names_its_lowest_row",
    "norms known_and_extreme_values",
    "transfers chosen_rows_move_and_the_last_repeat_wins",
    "gpu_memory device_matrix_is_quantised_and_takes_quantised_rows",
    "initialisation normal_values_do_not_depend_on_path_or_threads",
]

# Departures from src/cuda/tuning.cuh, without the prefix TBE_. The forward's and the backward's
# constants do not meet, so one build tries both. A rehearsal builds the first alone.
VARIANTS = [
    "FORWARD_LOADS=4 SMALL_SORT_IDS=0",  # CUB sorts every batch
    "SMALL_SORT_IDS=524288",  # CUB sorts none of the usual shapes
    "FORWARD_LOADS=2 FORWARD_REGISTERS=48 UNSHARED_TERMS=256",
    "BACKWARD_LOADS=4 BACKWARD_REGISTERS=72",
    "BLOCK_THREADS=64",
    "BLOCK_THREADS=256",
]

# A variant is timed only if it passes these.
SWEEP_CASES = [
    "gpu_forward long_bags_among_short_ones",
    "gpu_backward tables_against_the_sorts_tiles",
    "gpu_forward loads_in_flight",
    "gpu_backward rows_against_tiles_and_slots",
    "gpu_step runs_past_the_end_of_a_tile",
]

# The flags of the shapes that the benchmarks have no name for.
OWN_SHAPES = {
    "long bags": "--tables 2 --lengths 5000 --batch 32",
    "narrow": "--dims 16 --lengths 100 --batch 256",
    "large int8": "--shape large --dtype int8",
    "large int4": "--shape large --dtype int4",
    # As many ids and rows as uniform has at this batch, in one table. A skew of 16 leaves 2^-16 of
    # the ids off the one row.
    "spread": "--tables 1 --rows 3200000 --batch 16384",
    "one row": "--tables 1 --rows 3200000 --batch 16384 --alpha 16",
}

USUAL_SHAPES = ["uniform", "dcn", "serve", "criteo", "mixed", "hot"]
FIRST_SHAPES = ["large", "dcn"]
CUEMBED_SHAPES = ["large", *USUAL_SHAPES]
BENCHMARK_SHAPES = ["large", *USUAL_SHAPES, *OWN_SHAPES]
SWEEP_SHAPES = ["large", *USUAL_SHAPES, "long bags", "narrow"]
