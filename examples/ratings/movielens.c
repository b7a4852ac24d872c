/* MovieLens's ratings.csv and movies.csv. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ratings.h"
#include "records.h"
#include "support.h"

enum { USER, MOVIE, STARS, TIME, NUM_COLUMNS };

/* Titles and notes that may stand above the header. */
enum { MAX_ROWS_BEFORE_HEADER = 10 };

static const char *const column_names[NUM_COLUMNS] = {"userId", "movieId", "rating", "timestamp"};

typedef struct ratings_file {
    const char *path;
    int field_of[NUM_COLUMNS];
    int num_fields;
    record_reader csv;
} ratings_file;

#define DIE_AT(file, format, ...)                                                                  \
    die("%s, line %" PRId64 ": " format, (file)->path, (file)->csv.line, __VA_ARGS__)

static char *printable(char *text) {
    for (char *c = text; *c; c++) {
        *c = iscntrl((unsigned char)*c) ? (char)'?' : *c;
    }
    return text;
}

/* "userId", "user_id" and "User ID" are one name. */
static bool is_name(const char *field, const char *name) {
    for (; *field; field++) {
        if (!strchr(" _-", *field) && tolower((unsigned char)*field) != tolower(*name++)) {
            return false;
        }
    }
    return *name == '\0';
}

/* False where the record names none of the columns. */
static bool read_header(ratings_file *file) {
    int field_of[NUM_COLUMNS] = {-1, -1, -1, -1};
    int found = 0;
    for (int column = 0; column < NUM_COLUMNS; column++) {
        for (int field = 0; field < file->csv.num_fields; field++) {
            if (is_name(file->csv.fields[field], column_names[column])) {
                if (field_of[column] >= 0) {
                    DIE_AT(file, "the header has two columns named %s", column_names[column]);
                }
                field_of[column] = field;
                found++;
            }
        }
    }
    for (int column = 0; column < NUM_COLUMNS && found > 0; column++) {
        if (field_of[column] < 0) {
            DIE_AT(file,
                   "the header has no %s column; it needs userId, movieId, rating and timestamp",
                   column_names[column]);
        }
        file->field_of[column] = field_of[column];
    }
    return found > 0;
}

static bool next_record(ratings_file *file) {
    if (!read_record(&file->csv) && file->csv.error) {
        DIE_AT(file, "%s", file->csv.error);
    }
    return file->csv.num_fields > 0;
}

static bool looks_like_a_rating(const record_reader *csv) {
    return csv->num_fields > 1 && isdigit((unsigned char)csv->fields[0][0]) &&
           isdigit((unsigned char)csv->fields[1][0]);
}

/* Settles the delimiter and the columns. True if the current record is already a rating. */
static bool find_columns(ratings_file *file) {
    int64_t first_line = 0;
    for (int skipped = 0; skipped <= MAX_ROWS_BEFORE_HEADER && next_record(file); skipped++) {
        first_line = skipped == 0 ? file->csv.line : first_line;
        const bool is_rating = looks_like_a_rating(&file->csv);
        if (is_rating && skipped > 0) {
            break; /* a header of unknown names went by, and its order is anyone's guess */
        }
        if (is_rating || read_header(file)) {
            file->csv.keeps_delimiter = true;
            file->num_fields = is_rating ? NUM_COLUMNS : file->csv.num_fields;
            return is_rating;
        }
    }
    if (first_line == 0) {
        die("%s holds no ratings", file->path);
    }
    file->csv.line = first_line;
    DIE_AT(file, "%s", "expected the header userId,movieId,rating,timestamp");
}

static char *field_text(const ratings_file *file, int column) {
    const int field = file->field_of[column];
    if (field >= file->csv.num_fields || file->csv.fields[field][0] == '\0') {
        DIE_AT(file, "%s is missing", column_names[column]);
    }
    return file->csv.fields[field];
}

/* "17.0" is 17, as data frames write it. "17.000" could be 17 or 17,000, and is refused. */
static int64_t read_whole_number(const ratings_file *file, int column) {
    char *text = field_text(file, column);
    char *end = NULL;
    errno = 0;
    const int64_t value = strtoll(text, &end, 10);
    const bool has_zero_fraction =
        (*end == '.' || *end == ',') && (strcmp(end + 1, "0") == 0 || strcmp(end + 1, "00") == 0);
    if (end == text || errno != 0 || value < 0 || (*end && !has_zero_fraction)) {
        DIE_AT(file, "%s is \"%.40s\", and must be a whole number%s in plain digits, below 2^63",
               column_names[column], printable(text), column == TIME ? " of seconds" : "");
    }
    return value;
}

static double read_stars(const ratings_file *file) {
    char *text = field_text(file, STARS);
    char *comma = strchr(text, ','); /* a decimal comma: no rating has thousands */
    if (comma) {
        *comma = '.';
    }
    char *end = NULL;
    const double stars = strtod(text, &end);
    if (comma) {
        *comma = ',';
    }
    if (*end || strpbrk(text, "xX") || !(stars >= 0 && stars <= 5)) {
        DIE_AT(file, "rating is \"%.40s\", and must be a number from 0 to 5", printable(text));
    }
    return stars;
}

static rating read_rating(const ratings_file *file) {
    if (file->csv.num_fields > file->num_fields) {
        DIE_AT(file, "%d fields, where %d are expected", file->csv.num_fields, file->num_fields);
    }
    rating r;
    r.user = read_whole_number(file, USER);
    r.movie = read_whole_number(file, MOVIE);
    r.stars = read_stars(file);
    r.time = read_whole_number(file, TIME);
    return r;
}

/* Files that were joined end to end repeat it. */
static bool repeats_header(const ratings_file *file) {
    bool same = file->csv.num_fields == file->num_fields;
    for (int column = 0; column < NUM_COLUMNS && same; column++) {
        same = is_name(file->csv.fields[file->field_of[column]], column_names[column]);
    }
    return same;
}

rating_list read_ratings(const char *path) {
    ratings_file file = {path, .field_of = {USER, MOVIE, STARS, TIME}};
    if (!open_records(&file.csv, path)) {
        die("cannot open %s: %s", path, strerror(errno));
    }
    rating_list list = {0};
    for (bool more = find_columns(&file) || next_record(&file); more; more = next_record(&file)) {
        if (!repeats_header(&file)) {
            const rating r = read_rating(&file);
            list.at = make_room(list.at, list.count, sizeof *list.at);
            list.at[list.count++] = r;
        }
    }
    close_records(&file.csv);
    if (list.count == 0) {
        die("%s holds no ratings", path);
    }
    return list;
}

void find_title(const char *ratings_path, int64_t movie, char *title, size_t size) {
    record_reader csv;
    const char *slash = strrchr(ratings_path, '/');
    char path[4096];
    (void)snprintf(path, sizeof path, "%.*smovies.csv", slash ? (int)(slash + 1 - ratings_path) : 0,
                   ratings_path);
    title[0] = '\0';
    if (!open_records(&csv, path)) {
        return;
    }
    while (title[0] == '\0' && read_record(&csv)) {
        char *end = NULL;
        if (csv.num_fields > 1 && strtoll(csv.fields[0], &end, 10) == movie && *end == '\0') {
            (void)snprintf(title, size, "%s", printable(csv.fields[1]));
        }
    }
    close_records(&csv);
}
