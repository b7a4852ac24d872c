#include "cli/values.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "api/text.h"
#include "cli/exits.h"
#include "io/features.h"

#define SPACES " \t\r\n"

static bool is_word(const char *text, size_t length, const char *word) {
    return length == strlen(word) && strncasecmp(text, word, length) == 0;
}

static tbe_dtype read_dtype(const char *text) {
    /* Ours, safetensors' and PyTorch's. */
    static const char *const spellings[][4] = {[TBE_FP32] = {"fp32", "f32", "float32", "float"},
                                               [TBE_FP16] = {"fp16", "f16", "float16", "half"},
                                               [TBE_BF16] = {"bf16", "bfloat16"},
                                               [TBE_INT8] = {"int8", "uint8", "qint8", "quint8"},
                                               [TBE_INT4] = {"int4", "uint4", "quint4x2"}};
    static const char module[] = "torch.";
    const bool has_module = strncasecmp(text, module, sizeof module - 1) == 0;
    const char *name = has_module ? text + sizeof module - 1 : text;
    for (tbe_dtype dtype = 0; dtype < NUM_DTYPES; dtype++) {
        for (int i = 0; i < 4 && spellings[dtype][i]; i++) {
            if (strcasecmp(name, spellings[dtype][i]) == 0) {
                return dtype;
            }
        }
    }
    fail(EXIT_USAGE,
         "--dtype takes fp16, bf16, fp32, int8 or int4, or PyTorch's names for them, not \"%s\"",
         tbe_show(text).text);
}

static tbe_packing read_packing(char *text) {
    for (char *at = strchr(text, '_'); at; at = strchr(at, '_')) {
        *at = '-';
    }
    for (tbe_packing packing = TBE_TORCH_INT8; packing <= TBE_TORCHREC_INT4; packing++) {
        if (strcasecmp(text, tbe_packing_names[packing]) == 0) {
            return packing;
        }
    }
    fail(EXIT_USAGE,
         "--from takes torch-int8, torch-int4, torchrec-int8 or torchrec-int4, not \"%s\"",
         tbe_show(text).text);
}

static int64_t read_width(const char *text) {
    const int64_t width = read_integer(*text ? text : " ", "--width takes a number of columns");
    if (width < 1 || width > TBE_MAX_WIDTH) {
        fail(EXIT_USAGE, "--width takes 1 to %d columns, not %s", TBE_MAX_WIDTH, text);
    }
    return width;
}

static char *copy_without_spaces_around(const char *begin, const char *end) {
    while (begin < end && strchr(SPACES, *begin)) {
        begin++;
    }
    while (begin < end && strchr(SPACES, end[-1])) {
        end--;
    }
    return memcpy(allocate((size_t)(end - begin), 1), begin, (size_t)(end - begin));
}

/* No value has an equals sign, and a name may. */
void add_setting(setting_list *list, int code, const char *text) {
    const char *equals = strrchr(text, '=');
    static char *value; /* an exit leaves it reachable */
    value = copy_without_spaces_around(equals ? equals + 1 : text, strchr(text, '\0'));
    const int64_t read = code == 'd'   ? read_dtype(value)
                         : code == 'f' ? read_packing(value)
                                       : read_width(value);
    free(value);
    setting *items = allocate((size_t)list->count + 1, sizeof *items);
    int64_t place = 0;
    for (; place < list->count && (equals || !list->items[place].pattern); place++) {
        items[place] = list->items[place];
    }
    items[place] = (setting){equals ? copy_without_spaces_around(text, equals) : NULL, read};
    for (; place < list->count; place++) {
        items[place + 1] = list->items[place];
    }
    free(list->items);
    *list = (setting_list){items, list->count + 1};
}

/* 0 for any other text. */
static double unit_bytes(const char *text) {
    static const char prefixes[] = "kmgtp";
    const char *prefix = *text ? strchr(prefixes, tolower((unsigned char)*text)) : NULL;
    text += prefix != NULL;
    const bool is_binary = prefix && tolower((unsigned char)*text) == 'i';
    text += is_binary;
    const size_t length = strcspn(text, SPACES);
    const bool ends_well =
        length == 0 || is_word(text, length, "b") ||
        (!prefix && (is_word(text, length, "byte") || is_word(text, length, "bytes")));
    if (!ends_well || text[length + strspn(text + length, SPACES)] != '\0') {
        return 0;
    }
    return prefix ? pow(is_binary ? 1024 : 1000, (double)(prefix - prefixes + 1)) : 1;
}

bool is_size_unit(const char *text) { return *text && unit_bytes(text) > 0; }

int64_t read_size(const char *text) {
    const char *number = text + strspn(text, SPACES);
    char *end = NULL;
    const long double count = strtold(number, &end);
    const bool is_decimal =
        end > number && strspn(number, "0123456789.eE+") >= (size_t)(end - number);
    const double unit = unit_bytes(end + strspn(end, SPACES));
    if (!is_decimal || unit == 0 || (unit == 1 && count != floorl(count))) {
        fail(EXIT_USAGE, "--budget takes a size such as 500MB, 1.5GiB or 2000000%s, not \"%s\"",
             strchr(text, ',') ? ", with no commas" : "", tbe_show(text).text);
    }
    /* In binary, 4.35 lies a little below itself. */
    const long double bytes = count * unit + 0.001L;
    return bytes < (long double)INT64_MAX ? (int64_t)bytes : INT64_MAX;
}

static void add_item(item_list *list, const char *text, size_t length) {
    if (list->count == list->room) {
        list->room = 2 * list->room + 16;
        const char **items = allocate((size_t)list->room, sizeof *items);
        for (int64_t i = 0; i < list->count; i++) {
            items[i] = list->items[i];
        }
        free(list->items);
        list->items = items;
    }
    list->items[list->count++] = memcpy(allocate(length, 1), text, length);
}

/* A comma with no item before it adds an empty one, which no reader takes. */
void add_items(item_list *list, const char *text) {
    for (text += strspn(text, SPACES); *text; text += strspn(text, SPACES)) {
        const size_t length = strcspn(text, "," SPACES);
        if (length > 0 || list->count == 0 || list->ends_in_comma) {
            add_item(list, text, length);
        }
        list->ends_in_comma = length == 0;
        text += length > 0 ? length : 1;
    }
}

bool is_none(const char *item) { return strcasecmp(item, "none") == 0; }

static bool could_be_item(int code, const char *text, size_t length) {
    if (code == 'p') {
        for (tbe_pooling pooling = 0; pooling < TBE_NUM_POOLINGS; pooling++) {
            if (is_word(text, length, tbe_pooling_names[pooling])) {
                return true;
            }
        }
        return false;
    }
    return strspn(text, "+-0123456789") == length || (code == 'P' && is_word(text, length, "none"));
}

bool continues_list(int code, const char *word) {
    for (word += strspn(word, "," SPACES); *word; word += strspn(word, "," SPACES)) {
        const size_t length = strcspn(word, "," SPACES);
        if (!could_be_item(code, word, length)) {
            return false;
        }
        word += length;
    }
    return true;
}

static _Noreturn void refuse_item(const char *item, const char *rule) {
    if (!*item) {
        fail(EXIT_USAGE, "%s, and one is missing beside a comma", rule);
    }
    fail(EXIT_USAGE, "%s, not \"%s\"", rule, tbe_show(item).text);
}

int64_t read_integer(const char *item, const char *rule) {
    char *end = NULL;
    errno = 0;
    const int64_t value = strtoll(item, &end, 10);
    if (end == item || *end || errno) {
        refuse_item(item, rule);
    }
    return value;
}

tbe_pooling read_pooling(const char *item, bool allows_none, const char *rule) {
    for (tbe_pooling pooling = 0; pooling < TBE_NUM_POOLINGS; pooling++) {
        if ((allows_none || pooling != TBE_POOL_NONE) &&
            strcasecmp(item, tbe_pooling_names[pooling]) == 0) {
            return pooling;
        }
    }
    refuse_item(item, rule);
}
