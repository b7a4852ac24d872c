#include "cpu/tables/convert.h"

#include "core/float_mode.h"
#include "cpu/shared/sum_list.h"
#include "cpu/tables/overflow.h"

int64_t tbe_convert_values(const tbe_backend *cpu, const char *source, tbe_dtype source_dtype,
                           char *target, tbe_dtype target_dtype, int64_t count) {
    if (tbe_can_overflow(source_dtype, target_dtype) &&
        tbe_any_overflows(source, count, source_dtype, target_dtype)) {
        return tbe_first_overflow(source, count, source_dtype, target_dtype);
    }
    tbe_sum_list list;
    tbe_list_init(&list, cpu->kernels, tbe_conversion(source_dtype, target_dtype));
    tbe_list_set_width(&list, count);
    tbe_list_add_row(&list, source, 1.0F, target, 1.0F);
    const tbe_float_mode mode = tbe_float_mode_enter();
    tbe_list_flush(&list);
    tbe_float_mode_leave(mode);
    return -1;
}
