/* The route for a batch of a few samples, whose time is the wait for its rows. One tight loop asks
 * for the rows of many tables: with other work in between, fewer are under way at once. */
#include "cpu/forward/routes.h"

enum { MAX_BAGS = 32, MAX_BLOCKS = TBE_LIST_RUNS - 1 };

/* No bag of such a block is longer than a chunk. */
TBE_INLINE bool is_small(const tbe_block *block, int64_t num_ids) {
    return block->end_bag - block->first_bag <= MAX_BAGS && num_ids <= TBE_CHUNK_TERMS &&
           (block->pooling == TBE_POOL_SUM || block->pooling == TBE_POOL_MEAN);
}

/* The position after a block whose start is known. */
TBE_INLINE int64_t end_of_block(const tbe_lookup *lookup, const tbe_block *block, int64_t start) {
    if (!lookup->bag_lengths) {
        return tbe_index_at(lookup->offsets, block->end_bag);
    }
    return start + (block->end_bag - block->first_bag) * lookup->bag_lengths[block->feature];
}

/* Returns the first block that is not small, does not fit, or has a bad id. */
TBE_INLINE int64_t fetch_rows(const tbe_forward_pass *pass, bool has_64bit_ids, int64_t first,
                              int64_t end, int64_t position, const char **rows) {
    const tbe_lookup lookup = *pass->lookup;
    const tbe_indices ids = {lookup.ids.data, has_64bit_ids};
    const int64_t first_bag = tbe_block_first_bag(&lookup, first);
    const int64_t limit = position + TBE_LIST_TERMS;
    for (int64_t k = first; k < end; k++) {
        const tbe_block block = tbe_block_at(&lookup, k);
        const int64_t stop = end_of_block(&lookup, &block, position);
        if (stop > limit || block.end_bag - first_bag > TBE_LIST_SUMS ||
            !is_small(&block, stop - position)) {
            return k;
        }
        const tbe_table_desc table = *block.table;
        const char *first_row = pass->weights + tbe_row_byte(&table, 0);
        const int64_t bytes = tbe_primed_bytes(table.row_bytes);
        const bool straddles = tbe_is_quantised(table.dtype);
        for (; position < stop; position++) {
            const int64_t id = tbe_index_at(ids, position);
            const tbe_id_kind kind = tbe_classify_id(&table, id);
            if (kind == TBE_ID_USED) {
                *rows = first_row + id * table.row_bytes;
                tbe_prefetch_bytes(*rows++, bytes, straddles);
            } else if (kind == TBE_ID_BAD) {
                return k;
            }
        }
    }
    return end;
}

/* Writes the factors of a bag's used ids, and returns their number. */
TBE_INLINE int64_t list_factors(const tbe_lookup *lookup, const tbe_table_desc *table,
                                int64_t begin, int64_t end, float *factors) {
    int64_t used = 0;
    if (!table->has_padding) {
        for (; used < end - begin && lookup->sample_weights; used++) {
            factors[used] = lookup->sample_weights[begin + used];
        }
        return end - begin;
    }
    for (int64_t position = begin; position < end; position++) {
        if (lookup->sample_weights) {
            factors[used] = lookup->sample_weights[position];
        }
        used += tbe_index_at(lookup->ids, position) != table->padding_id;
    }
    return used;
}

/* For fixed-length bags with neither padding nor factors, which need no look at their ids. */
TBE_INLINE void queue_full_bags(const tbe_forward_pass *pass, const tbe_block *block,
                                int64_t length, tbe_sum_list *list) {
    const float divisor = tbe_bag_divisor(block->pooling, length);
    for (int64_t bag = block->first_bag; bag < block->end_bag; bag++) {
        tbe_list_commit(list, (int32_t)length, tbe_bag_target(pass, block, bag), divisor);
    }
}

/* `has_offsets` is a constant. */
TBE_INLINE void queue_sums(const tbe_forward_pass *pass, bool has_offsets, int64_t first,
                           int64_t end, int64_t position, tbe_sum_list *list) {
    const tbe_lookup lookup = *pass->lookup;
    for (int64_t k = first; k < end; k++) {
        const tbe_block block = tbe_block_at(&lookup, k);
        const int64_t length = has_offsets ? 0 : lookup.bag_lengths[block.feature];
        tbe_list_set_table(list, block.table);
        if (!has_offsets && !block.table->has_padding && !lookup.sample_weights) {
            queue_full_bags(pass, &block, length, list);
            position += (block.end_bag - block.first_bag) * length;
            continue;
        }
        for (int64_t bag = block.first_bag; bag < block.end_bag; bag++) {
            const int64_t begin = position;
            position = has_offsets ? tbe_index_at(lookup.offsets, bag + 1) : begin + length;
            const int64_t used = list_factors(&lookup, block.table, begin, position,
                                              list->factors + list->num_terms);
            tbe_list_commit(list, (int32_t)used, tbe_bag_target(pass, &block, bag),
                            tbe_bag_divisor(block.pooling, used));
        }
    }
    if (!lookup.sample_weights) {
        tbe_copy_sample_weights(&lookup, 0, list->num_terms, list->factors);
    }
}

int64_t tbe_list_small_blocks(const tbe_forward_pass *pass, int64_t first, int64_t end,
                              tbe_sum_list *list) {
    const tbe_block block = tbe_block_at(pass->lookup, first);
    const tbe_bag_starts starts = tbe_starts_of_feature(pass->lookup, block.feature);
    const int64_t position = tbe_start_of(&starts, block.first_bag);
    if (first == end || !is_small(&block, tbe_start_of(&starts, block.end_bag) - position)) {
        return 0;
    }
    tbe_list_flush(list);
    end = tbe_min(end, first + MAX_BLOCKS);
    end = pass->lookup->ids.is_64bit ? fetch_rows(pass, true, first, end, position, list->rows)
                                     : fetch_rows(pass, false, first, end, position, list->rows);
    if (pass->lookup->bag_lengths) {
        queue_sums(pass, false, first, end, position, list);
    } else {
        queue_sums(pass, true, first, end, position, list);
    }
    list->is_fetched = end > first;
    return end - first;
}
