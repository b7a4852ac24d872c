/* Names and paths are other people's text. The command compiles this file in too. */
#ifndef TBE_API_TEXT_H
#define TBE_API_TEXT_H

#include <stdbool.h>

/* One character as it is safe to print. */
typedef struct tbe_escaped {
    char text[8];
} tbe_escaped;

/* Takes a character off `*text`. What a terminal would act on becomes a JSON escape, and so does a
 * byte that is not UTF-8. For a JSON string, quotes and backslashes do too. */
tbe_escaped tbe_escape_next(const char **text, bool for_json);

/* Text for a message: escaped, and cut short if it is long. */
typedef struct tbe_shown {
    char text[320];
} tbe_shown;

tbe_shown tbe_show(const char *text);

bool tbe_is_utf8(const char *text);

/* As strcmp, with runs of digits compared as numbers: "emb.2" precedes "emb.10". */
int tbe_compare_naturally(const char *a, const char *b);

#endif
