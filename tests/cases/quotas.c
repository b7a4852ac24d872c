/* The CPU quota of a cgroup, read from a mock of /proc/self and of the cgroup trees. */
#include <string.h>
#include <sys/stat.h>

#include "support/scratch.h"
#include "system/processors.h"

static const char version_2_mount[] = "22 1 0:20 / /proc rw - proc proc rw\n"
                                      "30 1 0:26 / tree rw shared:4 - cgroup2 cgroup2 rw\n";

static void put(const char *path, const char *text) { write_whole(path, text, strlen(text)); }

static void mock_process(const char *cgroups, const char *mounts) {
    static const char *const folders[] = {"tree", "tree/pod", "tree/pod/server", "other"};
    enter_scratch_folder();
    for (int64_t i = 0; i < COUNT(folders); i++) {
        EXPECT(mkdir(folders[i], 0700) == 0);
    }
    put("cgroup", cgroups);
    put("mountinfo", mounts);
}

static void a_quota_is_rounded_down_to_at_least_one_processor(void) {
    static const struct {
        const char *text;
        int64_t processors;
    } quotas[] = {{"400000 100000\n", 4},      {"250000 100000\n", 2}, {"5000 100000\n", 1},
                  {"max 100000\n", INT64_MAX}, {"", INT64_MAX},        {"100000 0\n", INT64_MAX}};
    mock_process("0::/pod/server\n", version_2_mount);
    for (int64_t i = 0; i < COUNT(quotas); i++) {
        put("tree/pod/server/cpu.max", quotas[i].text);
        EXPECT_EQUAL(tbe_processors_in_quota("."), quotas[i].processors);
    }
}

static void the_tightest_quota_among_the_parents_counts(void) {
    mock_process("0::/pod/server\n", version_2_mount);
    put("tree/pod/server/cpu.max", "800000 100000\n");
    put("tree/pod/cpu.max", "300000 100000\n");
    put("tree/cpu.max", "500000 100000\n");
    EXPECT_EQUAL(tbe_processors_in_quota("."), 3);
    put("cgroup", "0::/\n");
    EXPECT_EQUAL(tbe_processors_in_quota("."), 5);
}

static void version_1_is_read_from_the_cpu_controller_alone(void) {
    mock_process("5:cpuset:/\n4:cpu,cpuacct:/pod\n0::/\n",
                 "31 1 0:27 / other rw - cgroup cgroup rw,cpuset\n"
                 "32 1 0:28 / tree rw - cgroup cgroup rw,cpu,cpuacct\n");
    put("other/cpu.cfs_quota_us", "50000\n");
    put("other/cpu.cfs_period_us", "50000\n");
    put("tree/pod/cpu.cfs_quota_us", "150000\n");
    put("tree/pod/cpu.cfs_period_us", "50000\n");
    EXPECT_EQUAL(tbe_processors_in_quota("."), 3);
    put("tree/pod/cpu.cfs_quota_us", "-1\n");
    EXPECT_EQUAL(tbe_processors_in_quota("."), INT64_MAX);
}

static void a_container_sees_its_own_cgroup_at_the_mount_point(void) {
    mock_process("0::/docker/abc\n", "30 1 0:26 /docker/abc tree rw - cgroup2 cgroup2 rw\n"
                                     "31 1 0:26 /docker/ab other rw - cgroup2 cgroup2 rw\n");
    put("tree/cpu.max", "200000 100000\n");
    put("other/cpu.max", "100000 100000\n");
    EXPECT_EQUAL(tbe_processors_in_quota("."), 2);
}

static void a_system_without_cgroups_has_no_quota(void) {
    enter_scratch_folder();
    EXPECT_EQUAL(tbe_processors_in_quota("."), INT64_MAX);
}

const test_case quotas_cases[] = {
    CASE(a_quota_is_rounded_down_to_at_least_one_processor),
    CASE(the_tightest_quota_among_the_parents_counts),
    CASE(version_1_is_read_from_the_cpu_controller_alone),
    CASE(a_container_sees_its_own_cgroup_at_the_mount_point),
    CASE(a_system_without_cgroups_has_no_quota),
    {0},
};
