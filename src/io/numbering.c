#include "io/numbering.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/compiler.h"

/* These keep the work in proportion to the header. A longer number is an id or a hash. */
enum { MOST_NUMBERS_IN_A_NAME = 8, MOST_DIGITS = 9, MOST_TRIED_IN_A_GAP = 32 };

/* Consecutive names that are the same up to a number: "emb.0.weight", "emb.1.weight" and so on. */
typedef struct series {
    const tbe_checkpoint *checkpoint;
    const char *pattern;
    const char *const *names;
    int64_t count;
    size_t start; /* of the number */
} series;

/* The number at `text`, or -1. With a letter after it, as in "clicks_7d", it counts nothing. */
static int64_t read_number(const char *text) {
    const size_t digits = strspn(text, TBE_DIGITS);
    const bool counts =
        digits > 0 && digits <= MOST_DIGITS && !isalpha((unsigned char)text[digits]);
    return counts ? strtoll(text, NULL, 10) : -1;
}

static bool have_same_stem(const char *name, const char *other, size_t start) {
    return strncmp(name, other, start) == 0 && isdigit((unsigned char)other[start]);
}

tbe_status tbe_refuse_gap(const char *name, const tbe_tensor *tensor) {
    tbe_set_error("table \"%s\" ", tbe_show(name).text);
    if (!tensor) {
        tbe_extend_error("is missing");
    } else if (tbe_is_absent(tensor)) {
        tbe_extend_error("is missing, though the metadata or a shard names it");
    } else if (tensor->rank != 2) {
        tbe_extend_error("has rank %" PRId64 ", and is no matrix", tensor->rank);
    } else {
        tbe_extend_error("is %s, and must be F32, F16 or BF16", tbe_show(tensor->type).text);
    }
    tbe_extend_error(". That leaves a gap among the features; to load the other tables, list them "
                     "by their exact names");
    return TBE_AMBIGUOUS_FILE;
}

/* Refuses if `like`, with `number` in place of its own, should have been a table. Where the series
 * might rightly stop short of it, that takes a tensor of that name. */
static tbe_status check_left_out(const series *s, const char *like, int64_t number,
                                 bool is_expected) {
    const size_t digits = strspn(like + s->start, TBE_DIGITS);
    const size_t size = strlen(like) + MOST_DIGITS + 2;
    char *name = malloc(size);
    if (!name) {
        return tbe_no_memory();
    }
    const char *first = s->names[0] + s->start;
    const int padded = *first == '0' ? (int)strspn(first, TBE_DIGITS) : 1;
    (void)snprintf(name, size, "%.*s%0*" PRId64 "%s", (int)s->start, like, padded, number,
                   like + s->start + digits);
    const int64_t found = tbe_find_tensor(s->checkpoint, name);
    const bool is_gap =
        (is_expected || found >= 0) && (!s->pattern || fnmatch(s->pattern, name, 0) == 0);
    const tbe_status status =
        is_gap ? tbe_refuse_gap(name, found < 0 ? NULL : &s->checkpoint->tensors[found]) : TBE_OK;
    free(name);
    return status;
}

/* The numbers [first, end) are not there. A pattern may match only some, so both ends are tried. */
static tbe_status check_gap(const series *s, const char *like, int64_t first, int64_t end) {
    for (int64_t i = 0; i < tbe_min(end - first, MOST_TRIED_IN_A_GAP); i++) {
        TBE_TRY(check_left_out(s, like, first + i, true));
        TBE_TRY(check_left_out(s, like, end - 1 - i, true));
    }
    return TBE_OK;
}

typedef struct numbers {
    int64_t lowest;
    int64_t highest;
    int64_t distinct;
} numbers;

static numbers read_numbers(const series *s) {
    numbers found = {read_number(s->names[0] + s->start), -1, 0};
    for (int64_t i = 0; i < s->count; i++) {
        const int64_t number = read_number(s->names[i] + s->start);
        found.distinct += number > found.highest;
        found.highest = tbe_max(found.highest, number);
    }
    return found;
}

/* The number that the series counts from, or -1 if its numbers are labels. PyTorch numbers the
 * members of a list from 0, as "emb.0.weight" or "emb.0". People count from 0 or 1, as "t_1" or
 * "C1". Where most numbers would be missing, as with "zip3" and "zip5", nobody was counting. */
static int64_t find_origin(const series *s, numbers n) {
    const char *first = s->names[0];
    const char after = first[s->start + strspn(first + s->start, TBE_DIGITS)];
    const bool is_member =
        (s->start == 0 || first[s->start - 1] == '.') && (after == '.' || !after);
    if (n.lowest == 0 || (is_member && (after == '.' || n.lowest <= 2 * n.distinct))) {
        return 0;
    }
    if (n.distinct > 1 && n.highest <= 2 * n.distinct) {
        return 1;
    }
    const int64_t missing = n.highest - n.lowest + 1 - n.distinct;
    return 2 * missing < n.distinct ? n.lowest : -1;
}

/* A table has no bias. Layers that do are numbered around their activations, which store nothing.
 */
static bool is_dense_layer(const tbe_checkpoint *checkpoint, const char *name) {
    const char *dot = strrchr(name, '.');
    char bias[PATH_MAX];
    return dot && snprintf(bias, sizeof bias, "%.*s.bias", (int)(dot - name), name) > 0 &&
           tbe_find_tensor(checkpoint, bias) >= 0;
}

static tbe_status check_series(const series *s) {
    const numbers n = read_numbers(s);
    const char *last = s->names[0];
    if (n.distinct == 1 && s->count > 1) {
        return TBE_OK; /* it numbers something that holds all these tables */
    }
    if (s->pattern && is_dense_layer(s->checkpoint, last)) {
        return TBE_OK;
    }
    TBE_TRY(n.lowest > 0 ? check_left_out(s, last, n.lowest - 1, false) : TBE_OK);
    const int64_t origin = find_origin(s, n);
    int64_t expected = origin;
    for (int64_t i = 0; i < s->count; i++) {
        const int64_t number = read_number(s->names[i] + s->start);
        if (number >= expected) {
            TBE_TRY(origin < 0 ? TBE_OK : check_gap(s, last, expected, number));
            last = s->names[i];
            expected = number + 1;
        }
    }
    return check_left_out(s, last, n.highest + 1, false);
}

/* The series around `names[0]`, unless the name before it belongs to that too. */
static tbe_status check_from(series s, const char *previous, int64_t remaining) {
    if (previous && have_same_stem(s.names[0], previous, s.start)) {
        return TBE_OK;
    }
    while (s.count < remaining && have_same_stem(s.names[0], s.names[s.count], s.start)) {
        s.count++;
    }
    while (s.count > 0 && read_number(s.names[0] + s.start) < 0) {
        s.names++;
        s.count--;
    }
    return s.count > 0 ? check_series(&s) : TBE_OK;
}

tbe_status tbe_check_numbering(const tbe_checkpoint *checkpoint, const char *const *names,
                               int64_t count, const char *pattern, size_t skipped) {
    for (int64_t i = 0; i < count; i++) {
        const char *name = names[i];
        size_t start = skipped + strcspn(name + skipped, TBE_DIGITS);
        for (int number = 0; name[start] && number < MOST_NUMBERS_IN_A_NAME; number++) {
            const series s = {checkpoint, pattern, names + i, .start = start};
            TBE_TRY(check_from(s, i > 0 ? names[i - 1] : NULL, count - i));
            start += strspn(name + start, TBE_DIGITS);
            start += strcspn(name + start, TBE_DIGITS);
        }
    }
    return TBE_OK;
}
