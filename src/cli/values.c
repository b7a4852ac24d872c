#include "cli/values.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "api/text.h"
#include "cli/exits.h"
#include "io/features.h"

#define SPACES " \t\r\n"

const char *const dtype_names[] = {"fp32", "fp16", "bf16"};

tbe_dtype read_dtype(const char *text) {
    /* Ours, safetensors' and PyTorch's. */
    static const char *const spellings[][4] = {[TBE_FP32] = {"fp32", "f32", "float32", "float"},
                                               [TBE_FP16] = {"fp16", "f16", "float16", "half"},
                                               [TBE_BF16] = {"bf16", "bfloat16"}};
    static const char module[] = "torch.";
    const bool has_module = strncasecmp(text, module, sizeof module - 1) == 0;
    const char *name = has_module ? text + sizeof module - 1 : text;
    for (tbe_dtype dtype = TBE_FP32; dtype <= TBE_BF16; dtype++) {
        for (int i = 0; i < 4 && spellings[dtype][i]; i++) {
            if (strcasecmp(name, spellings[dtype][i]) == 0) {
                return dtype;
            }
        }
    }
    fail(EXIT_USAGE, "--dtype takes fp16, bf16 or fp32, or PyTorch's names for them, not \"%s\"",
         tbe_show(text).text);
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

static bool is_word(const char *text, size_t length, const char *word) {
    return length == strlen(word) && strncasecmp(text, word, length) == 0;
}

bool is_none(const char *item) { return strcasecmp(item, "none") == 0; }

static bool could_be_item(int code, const char *text, size_t length) {
    if (code == 'p') {
        for (tbe_pooling pooling = TBE_POOL_SUM; pooling <= TBE_POOL_NONE; pooling++) {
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

tbe_pooling read_pooling(const char *item, tbe_pooling last, const char *rule) {
    for (tbe_pooling pooling = TBE_POOL_SUM; pooling <= TBE_POOL_NONE; pooling++) {
        if (pooling <= last && strcasecmp(item, tbe_pooling_names[pooling]) == 0) {
            return pooling;
        }
    }
    refuse_item(item, rule);
}
