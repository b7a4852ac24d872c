#include "io/changes.h"

#include "core/compiler.h"

enum { DIGIT_BITS = 7, HAS_MORE = 1 << DIGIT_BITS };

int tbe_encode_gap(int64_t gap, unsigned char *target) {
    int count = 0;
    for (; gap >= HAS_MORE; gap >>= DIGIT_BITS) {
        target[count++] = (unsigned char)(gap | HAS_MORE);
    }
    target[count++] = (unsigned char)gap;
    return count;
}

static int64_t bytes_left(const tbe_window *window) {
    return tbe_tensor_bytes(window->tensor) - window->taken;
}

/* The tensor has that many left. */
static tbe_status take(tbe_window *window, void *target, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
        const int64_t at = window->taken % TBE_WINDOW_BYTES;
        if (at == 0) {
            TBE_TRY(tbe_read_tensor(window->tensor, window->taken, window->block,
                                    (size_t)tbe_min(TBE_WINDOW_BYTES, bytes_left(window))));
        }
        const int64_t count = tbe_min(bytes - done, TBE_WINDOW_BYTES - at);
        memcpy((char *)target + done, window->block + at, (size_t)count);
        window->taken += count;
        done += count;
    }
    return TBE_OK;
}

static tbe_status refuse_gaps(const tbe_patcher *p, const char *cause) {
    return TBE_DAMAGED("table \"%s\" is damaged: the gaps between its changed rows %s",
                       tbe_show(p->base->name).text, cause);
}

static tbe_status read_gap(tbe_patcher *p, int64_t *gap) {
    *gap = 0;
    for (int digit = 0; digit < TBE_MOST_GAP_BYTES; digit++) {
        unsigned char byte = 0;
        TBE_TRY(bytes_left(&p->gaps) > 0 ? take(&p->gaps, &byte, 1)
                                         : refuse_gaps(p, "are fewer than those rows"));
        *gap |= (int64_t)(byte % HAS_MORE) << (digit * DIGIT_BITS);
        if (byte < HAS_MORE) {
            return TBE_OK;
        }
    }
    return refuse_gaps(p, "lead past its end");
}

static tbe_status find_next_row(tbe_patcher *p, int64_t first) {
    p->next_row = p->base->rows;
    if (bytes_left(&p->values) == 0) {
        return bytes_left(&p->gaps) == 0 ? TBE_OK : refuse_gaps(p, "are more than those rows");
    }
    int64_t gap = 0;
    TBE_TRY(read_gap(p, &gap));
    if (gap >= p->base->rows - first) {
        return refuse_gaps(p, "lead past its end");
    }
    p->next_row = first + gap;
    return TBE_OK;
}

tbe_status tbe_begin_patching(const tbe_tensor *base, tbe_changes changes, tbe_patcher *patcher) {
    /* Field by field, as clearing the blocks would show in a file of many small tables. */
    patcher->base = base;
    patcher->values.tensor = changes.values;
    patcher->gaps.tensor = changes.gaps;
    patcher->values.taken = patcher->gaps.taken = patcher->done = 0;
    patcher->row_bytes = base->rows > 0 ? tbe_tensor_bytes(base) / base->rows : 0;
    patcher->next_row = base->rows;
    return changes.values ? find_next_row(patcher, 0) : TBE_OK;
}

tbe_status tbe_patch(tbe_patcher *patcher, char *target, int64_t bytes) {
    const int64_t start = patcher->done;
    const int64_t end = start + bytes;
    patcher->done = end;
    while (patcher->next_row * patcher->row_bytes < end) {
        const int64_t row_end = (patcher->next_row + 1) * patcher->row_bytes;
        const int64_t from = tbe_max(row_end - patcher->row_bytes, start);
        TBE_TRY(take(&patcher->values, target + (from - start), tbe_min(row_end, end) - from));
        if (row_end > end) {
            break;
        }
        TBE_TRY(find_next_row(patcher, patcher->next_row + 1));
    }
    return TBE_OK;
}
