/* Whatever goes wrong in a save, its path names the old file or the whole new one. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/failing_disk.h"
#include "support/failing_system.h"
#include "support/saved.h"

/* Create, reserve, five writes of data and three of header, sync, close, rename; then the folder.
 * A file with no name is also linked, and synced again. */
static const char named_steps[] = "oawwwwwwwwscrosc";
static const char nameless_steps[] = "oawwwwwwwwslscrosc";

typedef struct setting {
    model m;
    contents old;
    contents fresh;
    const char *steps;
} setting;

static int64_t last_step(const setting *s, char letter) {
    const char *found = strrchr(s->steps, letter);
    return found ? found - s->steps : -1;
}

static bool has_nameless_files(void) {
    const int descriptor = open(".", O_WRONLY | O_TMPFILE, 0600);
    return descriptor >= 0 && close(descriptor) == 0;
}

/* "file" holds the old contents, and is alone in its folder. */
static setting prepare(void) {
    enter_scratch_folder();
    setting s = {make_model(TBE_FP32, 1), .old = read_whole(VERSION_1_FILE)};
    s.steps = has_nameless_files() ? nameless_steps : named_steps;
    plant_disk_fault(DISK_FAILS, -1);
    EXPECT_OK(save_model("file", s.m, TBE_FP16));
    char log[sizeof nameless_steps + 1] = {0};
    strncpy(log, disk_log(), sizeof nameless_steps);
    plant_disk_fault(DISK_WORKS, 0);
    EXPECT_THAT(strcmp(log, s.steps) == 0, "the steps are %s", log);
    s.fresh = read_whole("file");
    write_whole("file", s.old.data, s.old.bytes);
    return s;
}

static void expect_untouched(const setting *s) {
    expect_contents("file", s->old);
    EXPECT_EQUAL(files_in_folder(), 1);
}

static int lowest_free_descriptor(void) {
    const int descriptor = dup(STDERR_FILENO);
    EXPECT(close(descriptor) == 0);
    return descriptor;
}

static void a_failure_at_any_step_leaves_the_old_file(void) {
    const setting s = prepare();
    const int descriptor = lowest_free_descriptor();
    /* If a nameless file cannot be created, the save goes on with a named one. */
    for (int64_t step = s.steps == nameless_steps; s.steps[step]; step++) {
        test_note("step %" PRId64, step);
        plant_disk_fault(DISK_FAILS, step);
        const tbe_status status = save_model("file", s.m, TBE_FP16);
        const int cause = errno;
        plant_disk_fault(DISK_WORKS, 0);
        if (step <= last_step(&s, 'r')) {
            EXPECT_ERROR(status, TBE_IO_ERROR, "No space left on device");
            EXPECT_EQUAL(cause, ENOSPC);
            expect_untouched(&s);
        } else {
            EXPECT(step == last_step(&s, 's') ? status && strstr(tbe_last_error(), "it is in place")
                                              : status == TBE_OK);
            expect_contents("file", s.fresh);
        }
        EXPECT_EQUAL(lowest_free_descriptor(), descriptor);
    }
    free_model(s.m);
}

/* Saves "file" in a child, which dies at that step. `base` may be NULL. */
static void kill_at(int64_t step, model m, const char *base) {
    const pid_t child = fork();
    if (child == 0) {
        plant_disk_fault(DISK_KILLS, step);
        _exit(save_delta("file", m, TBE_FP16, base));
    }
    int status = 0;
    EXPECT(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    EXPECT_EQUAL(WTERMSIG(status), SIGKILL);
}

static void a_kill_at_any_step_leaves_a_whole_file(void) {
    const setting s = prepare();
    for (int64_t step = 0; s.steps[step]; step++) {
        test_note("step %" PRId64, step);
        kill_at(step, s.m, NULL);
        expect_contents("file", step <= last_step(&s, 'r') ? s.old : s.fresh);
        EXPECT(step > last_step(&s, 'l') || files_in_folder() == 1);
    }
    EXPECT_OK(save_model("file", s.m, TBE_FP32)); /* past what the dead left behind */
    free_model(s.m);
}

/* "file" is the last delta on "base", and the model has changed since. */
static setting prepare_delta(void) {
    static char steps[256];
    enter_scratch_folder();
    setting s = {make_model(TBE_FP32, 1), .steps = steps};
    EXPECT_OK(save_model("base", s.m, TBE_FP16));
    change_rows(s.m, 1, 0, 100);
    EXPECT_OK(save_delta("file", s.m, TBE_FP16, "base"));
    s.old = read_whole("file");
    change_rows(s.m, 1, 7, 30);
    plant_disk_fault(DISK_FAILS, -1);
    EXPECT_OK(save_delta("file", s.m, TBE_FP16, "base"));
    memcpy(steps, disk_log(), sizeof steps);
    plant_disk_fault(DISK_WORKS, 0);
    EXPECT_THAT(strstr(steps, "pw") && strstr(steps, "crosc"), "the steps are %s", steps);
    s.fresh = read_whole("file");
    write_whole("file", s.old.data, s.old.bytes);
    return s;
}

static void a_kill_at_any_step_leaves_the_base_and_a_whole_delta(void) {
    const setting s = prepare_delta();
    const contents base = read_whole("base");
    for (int64_t step = 0; s.steps[step]; step++) {
        test_note("step %" PRId64 " of %s", step, s.steps);
        kill_at(step, s.m, "base");
        expect_contents("base", base);
        expect_contents("file", step <= last_step(&s, 'r') ? s.old : s.fresh);
        EXPECT_OK(verify_file("file", TBE_ALL_TABLES));
    }
    free_model(s.m);
}

static void a_failed_read_or_write_leaves_the_last_delta(void) {
    const setting s = prepare_delta();
    const int descriptor = lowest_free_descriptor();
    for (int64_t step = 0; s.steps[step]; step++) {
        test_note("step %" PRId64 " of %s", step, s.steps);
        if (strchr("pw", s.steps[step])) {
            plant_disk_fault(DISK_FAILS, step);
            const tbe_status status = save_delta("file", s.m, TBE_FP16, "base");
            plant_disk_fault(DISK_WORKS, 0);
            EXPECT_ERROR(status, TBE_IO_ERROR, "No space left on device");
            expect_contents("file", s.old);
        }
    }
    /* A delta's size is not known at first, so it meets the limit while it is written. */
    struct rlimit limit;
    EXPECT(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){s.fresh.bytes - 1, limit.rlim_max}) == 0);
    const tbe_status status = save_delta("file", s.m, TBE_FP16, "base");
    EXPECT(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    EXPECT_ERROR(status, TBE_IO_ERROR, "bytes: File too large");
    expect_contents("file", s.old);
    EXPECT_EQUAL(files_in_folder(), 2);
    EXPECT_EQUAL(lowest_free_descriptor(), descriptor);
    free_model(s.m);
}

static void interrupted_and_short_calls_are_resumed(void) {
    const setting s = prepare();
    plant_disk_fault(DISK_STUMBLES, 0);
    EXPECT_OK(save_model("file", s.m, TBE_FP16));
    const model loaded = load_model("file", NULL, TBE_FP16);
    plant_disk_fault(DISK_WORKS, 0);
    expect_contents("file", s.fresh);
    expect_same_tables(s.m, loaded, TBE_FP16);
    free_model(loaded);
    free_model(s.m);
}

static void a_size_limit_is_an_error_and_no_signal(void) {
    const setting s = prepare();
    struct rlimit limit;
    EXPECT(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){s.fresh.bytes - 1, limit.rlim_max}) == 0);
    const tbe_status status = save_model("file", s.m, TBE_FP16);
    EXPECT(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    EXPECT_ERROR(status, TBE_IO_ERROR, "bytes: File too large");
    expect_untouched(&s);
    free_model(s.m);
}

static int32_t cancel_half_way(void *user, int64_t done, int64_t total) {
    int64_t *before = user;
    EXPECT(done > *before && done <= total);
    *before = done;
    return done > total / 2;
}

static void a_cancelled_save_leaves_nothing(void) {
    const setting s = prepare();
    int64_t done = 0;
    const tbe_save_options options = {sizeof options, .progress = cancel_half_way,
                                      .progress_user = &done};
    EXPECT_ERROR(tbe_file_save("file", s.m.layout, s.m.weights, TBE_FP16, &options, NULL),
                 TBE_CANCELLED, "cancelled");
    expect_untouched(&s);
    free_model(s.m);
}

static int32_t cancel_at_the_end(void *user, int64_t done, int64_t total) {
    (void)user;
    EXPECT((done == total) == (strchr(disk_log(), 's') != NULL));
    return done == total;
}

static void a_save_can_be_cancelled_after_the_wait_for_the_disk(void) {
    const setting s = prepare();
    const tbe_save_options options = {sizeof options, .progress = cancel_at_the_end};
    plant_disk_fault(DISK_FAILS, -1);
    EXPECT_ERROR(tbe_file_save("file", s.m.layout, s.m.weights, TBE_FP16, &options, NULL),
                 TBE_CANCELLED, "cancelled");
    plant_disk_fault(DISK_WORKS, 0);
    expect_untouched(&s);
    free_model(s.m);
}

static void a_file_system_without_nameless_files_is_as_safe(void) {
    refuse_nameless_files(true);
    a_failure_at_any_step_leaves_the_old_file();
    a_kill_at_any_step_leaves_a_whole_file();
    a_kill_at_any_step_leaves_the_base_and_a_whole_delta();
    a_cancelled_save_leaves_nothing();
    a_save_can_be_cancelled_after_the_wait_for_the_disk();
    refuse_nameless_files(false);
}

/* Linux reports a failed write-back once, so the final sync would not see it. */
static void a_large_save_flushes_as_it_goes_and_heeds_a_failure(void) {
    const setting s = prepare();
    const tbe_table table = {sizeof table, .rows = 5 << 10, .width = 1 << 10};
    const tbe_layout_spec spec = {sizeof spec, TBE_FP32, .tables = &table, .num_tables = 1};
    model large = {0};
    EXPECT_OK(tbe_layout_create(&spec, &large.layout));
    EXPECT_OK(tbe_buffer_alloc(large.layout, tbe_weights_bytes(large.layout), &large.weights));
    plant_disk_fault(DISK_FAILS, -1);
    EXPECT_OK(save_model("large", large, TBE_FP32));
    const int64_t flush = (int64_t)strcspn(disk_log(), "f");
    EXPECT(disk_log()[flush] == 'f' && unlink("large") == 0);
    plant_disk_fault(DISK_FAILS, flush);
    EXPECT_ERROR(save_model("file", large, TBE_FP32), TBE_IO_ERROR, "cannot write it");
    plant_disk_fault(DISK_WORKS, 0);
    expect_untouched(&s);
    free_model(large);
    free_model(s.m);
}

static tbe_status save_with_names(const setting *s, const char *const *names, int64_t count) {
    const tbe_save_options options = {sizeof options, .names = names, .num_tables = count};
    return tbe_file_save("file", s->m.layout, s->m.weights, TBE_FP16, &options, NULL);
}

static void bad_names_and_paths_are_refused(void) {
    const setting s = prepare();
    const tbe_status invalid = TBE_INVALID_ARGUMENT;
    EXPECT_ERROR(save_with_names(&s, NAMES("a", "b", "a", "d"), 4), invalid, "2, \"a\", is taken");
    EXPECT_ERROR(save_with_names(&s, NAMES("a", "__metadata__", "c", "d"), 4), invalid, "is taken");
    EXPECT_ERROR(save_with_names(&s, NAMES("a", "b", "c", "\xed\xa0\x80"), 4), invalid,
                 "not UTF-8");
    EXPECT_ERROR(save_with_names(&s, NAMES("a", "b", "c"), 4), invalid, "names[3] is NULL");
    EXPECT_ERROR(save_with_names(&s, NAMES("a", "b", "c"), 3), invalid, "there are 4 tables");
    EXPECT_ERROR(save_model("file", s.m, 7), invalid, "dtype 7");
    EXPECT_ERROR(save_model(".", s.m, TBE_FP16), invalid, "it is a folder");
    EXPECT_ERROR(save_model("", s.m, TBE_FP16), TBE_IO_ERROR, "No such file");
    EXPECT_ERROR(save_model("gone/file", s.m, TBE_FP16), TBE_IO_ERROR, "No such file");
    expect_untouched(&s);
    EXPECT(mkfifo("pipe", 0600) == 0);
    EXPECT_ERROR(save_model("pipe", s.m, TBE_FP16), invalid, "a pipe or a device");
    free_model(s.m);
}

static void links_and_permissions_stay(void) {
    const setting s = prepare();
    struct stat about;
    (void)umask(027);
    EXPECT(mkdir("links", 0777) == 0 && symlink("../file", "links/old") == 0);
    EXPECT(symlink("../new", "links/dangling") == 0 && chmod("file", 0604) == 0);
    EXPECT_OK(save_model("links/old", s.m, TBE_FP16));
    EXPECT_OK(save_model("links/dangling", s.m, TBE_FP16));
    expect_contents("file", s.fresh);
    EXPECT(stat("file", &about) == 0 && (about.st_mode & 0777) == 0604);
    EXPECT(stat("new", &about) == 0 && (about.st_mode & 0777) == 0640);
    free_model(s.m);
}

static tbe_status fit_budget(void) {
    tbe_file *file = NULL;
    tbe_dtype dtypes[4];
    const tbe_save_options options = {sizeof options, .num_tables = 4, .dtypes = dtypes};
    tbe_status status = tbe_file_open("wide", NULL, &file);
    status = status ? status : tbe_file_choose_dtypes(file, NULL, 4096 + 22, NULL, dtypes, 4);
    dtypes[1] = TBE_INT4;
    status = status ? status : tbe_file_convert("out", file, TBE_FP32, &options);
    tbe_file_close(file);
    return status;
}

static tbe_status use_a_delta(void) {
    tbe_file *file = NULL;
    model mapped = {0};
    const tbe_save_options options = {sizeof options, .base = DELTA_FILE};
    tbe_status status = tbe_file_open(DELTA_FILE, NULL, &file);
    status = status ? status : tbe_file_verify(file, TBE_ALL_TABLES);
    status = status ? status : tbe_file_map(file, NULL, &mapped.layout, &mapped.weights);
    status = status ? status : tbe_file_convert("out", file, TBE_OWN_DTYPES, &options);
    free_model(mapped);
    tbe_file_close(file);
    return status;
}

static tbe_status open_load_and_convert(void) {
    tbe_file *file = NULL;
    model mapped = {0};
    model loaded = {0};
    tbe_status status = tbe_file_open("index", NULL, &file);
    status = status ? status : tbe_file_map(file, NULL, &mapped.layout, &mapped.weights);
    status = status ? status : tbe_file_load(file, NULL, &loaded.layout, &loaded.weights, NULL);
    status = status ? status : tbe_file_convert("out", file, TBE_BF16, NULL);
    free_model(mapped);
    free_model(loaded);
    tbe_file_close(file);
    status = status ? status : fit_budget();
    return status ? status : use_a_delta();
}

/* Under AddressSanitizer, this also shows that no failure leaks. */
static void each_failed_allocation_and_read_is_reported(void) {
    enter_scratch_folder();
    EXPECT(symlink(VERSION_1_FILE, "a") == 0);
    write_json("index",
               "{'weight_map':{'user':'a','item \\'\xc3\xa9\\'':'a','empty':'a','a.10':'a'}}");
    const model m = map_model("a", NULL);
    EXPECT_OK(save_model("wide", m, TBE_FP32));
    free_model(m);
    const int descriptor = lowest_free_descriptor();
    fail_request(FAIL_NONE);
    plant_disk_fault(DISK_FAILS, -1);
    EXPECT_OK(open_load_and_convert());
    const int64_t requests = requests_seen();
    char log[256];
    memcpy(log, disk_log(), sizeof log);
    EXPECT(requests > 0 && strchr(log, 'p'));
    for (int64_t call = 0; log[call]; call++) {
        plant_disk_fault(DISK_FAILS, log[call] == 'p' ? call : -1);
        const tbe_status status = open_load_and_convert();
        plant_disk_fault(DISK_WORKS, 0);
        EXPECT(log[call] != 'p' || (status == TBE_IO_ERROR && strstr(tbe_last_error(), "read it")));
    }
    for (int64_t index = 0; index < requests; index++) {
        fail_request(index);
        EXPECT(open_load_and_convert() != TBE_OK);
        EXPECT_THAT(strstr(tbe_last_error(), " memory"), "%s", tbe_last_error());
    }
    EXPECT_EQUAL(lowest_free_descriptor(), descriptor);
    EXPECT_EQUAL(files_in_folder(), 4);
}

const test_case failed_saves_cases[] = {
    CASE(a_failure_at_any_step_leaves_the_old_file),
    CASE(a_kill_at_any_step_leaves_a_whole_file),
    CASE(a_kill_at_any_step_leaves_the_base_and_a_whole_delta),
    CASE(a_failed_read_or_write_leaves_the_last_delta),
    CASE(interrupted_and_short_calls_are_resumed),
    CASE(a_size_limit_is_an_error_and_no_signal),
    CASE(a_cancelled_save_leaves_nothing),
    CASE(a_save_can_be_cancelled_after_the_wait_for_the_disk),
    CASE(a_file_system_without_nameless_files_is_as_safe),
    CASE(a_large_save_flushes_as_it_goes_and_heeds_a_failure),
    CASE(bad_names_and_paths_are_refused),
    CASE(links_and_permissions_stay),
    CASE(each_failed_allocation_and_read_is_reported),
    {0},
};
