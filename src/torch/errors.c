#include "torch/errors.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/error.h"
#include "tbe/torch.h"

static _Thread_local char message[TBE_MESSAGE_BYTES];
static _Thread_local bool is_published;

void set_message(const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(message, sizeof message, format, values);
    va_end(values);
}

const char *last_message(void) { return message; }

const char *publish_message(void) {
    is_published = true;
    return message;
}

const char *tbe_torch_take_error(void) {
    const char *taken = is_published ? message : NULL;
    is_published = false;
    return taken;
}
