/* tbe convert */
#include <signal.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/output.h"

static volatile sig_atomic_t caught_signal;

static void note_signal(int number) { caught_signal = number; }

/* An interruption becomes a cancelled save, which removes its temporary file. */
static void handle_signals(void (*handler)(int)) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        if (signal(numbers[i], handler) == SIG_IGN) { /* as under nohup */
            (void)signal(numbers[i], SIG_IGN);
        }
    }
}

typedef struct progress {
    bool is_shown;
    int percent;
    int64_t total;
} progress;

static int32_t show_progress(void *user, int64_t done, int64_t total) {
    progress *p = user;
    const int percent = (int)(100 * (double)done / (double)total);
    if (p->is_shown && percent != p->percent) {
        (void)fprintf(stderr, "\rconverting: %3d%% of %s", percent,
                      readable_bytes((double)total).text);
    }
    p->percent = percent;
    p->total = total;
    return caught_signal;
}

static void print_report(const arguments *given, const input *in, const float *errors,
                         int64_t bytes) {
    const int64_t count = in->spec.num_tables;
    begin_tables("largest rounding error", given->json);
    for (int64_t t = 0; t < count; t++) {
        begin_table(in, t, given->json);
        printf(given->json ? "\"largest_rounding_error\": %.9g" : "%22.3g", errors[t]);
        end_table(in, t, given->json);
    }
    if (given->json) {
        printf("  \"dtype\": \"%s\",\n  \"bytes\": %" PRId64 ",\n  \"output\": ",
               dtype_names[given->dtype], bytes);
        print_json_text(given->paths[1]);
        printf("\n}\n");
    } else {
        printf("\nWrote %" PRId64 " table%s in %s, %s, to ", count, count > 1 ? "s" : "",
               dtype_names[given->dtype], readable_bytes((double)bytes).text);
        print_text(given->paths[1]);
        printf("\n");
    }
}

void run_convert(const arguments *given) {
    const input *in = open_input(given);
    const int64_t count = in->spec.num_tables;
    progress p = {.is_shown = isatty(STDERR_FILENO), .percent = -1};
    const tbe_save_options options = {
        sizeof options, .rounding_errors = allocate((size_t)count, sizeof(float)),
        .num_tables = count, .progress = show_progress, .progress_user = &p};

    handle_signals(note_signal);
    const tbe_status status = tbe_file_convert(given->paths[1], in->file, given->dtype, &options);
    handle_signals(SIG_DFL);
    if (p.is_shown && p.percent >= 0) {
        (void)fprintf(stderr, "\r%32s\r", "");
    }
    if (caught_signal) {
        (void)raise(caught_signal);
    }
    if (status == TBE_OK) {
        print_report(given, in, options.rounding_errors, p.total);
    }
    free(options.rounding_errors);
    if (status == TBE_VALUE_OVERFLOW) {
        fail(EXIT_FAILURE, "%s. Nothing was written; %s has the range", tbe_last_error(),
             given->dtype == TBE_FP16 ? "--dtype bf16 or fp32" : "--dtype fp32");
    }
    require(status);
}
