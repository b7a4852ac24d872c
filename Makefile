# Shortcuts over CMake. Each installs the Debian packages that it lacks, and says so.
#
#   make              the libraries, examples and benchmarks, in build/release
#   make demo         the recommender; RATINGS=path/to/ratings.csv for real data
#   make test         the tests; test-full adds the slow ones and every check below
#   make test-asan    the tests under AddressSanitizer and UBSan; test-tsan and test-clang likewise
#   make lint         clang-format, clang-tidy and ShellCheck; make format applies the first
#   make bench        the speed benchmark; make footprint, the memory one; both take ARGS="--help"
#   make install      into PREFIX

PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
MAKEFLAGS += --no-print-directory

.NOTPARALLEL:
.PHONY: all demo bench footprint install test test-asan test-tsan test-clang test-full lint format clean

# $(call build,FOLDER,CMAKE OPTIONS). Progress goes to stderr, which leaves stdout to the results.
build = cmake -S . -B build/$(1) --log-level=WARNING $(2) >&2 && \
        cmake --build build/$(1) --parallel $(JOBS) >&2
run_tests = cd build/$(1) && ctest --parallel $(JOBS) --output-on-failure --no-tests=error $(2)

# Warnings are errors in CI alone, so that a newer compiler's new warning never stops a user.
TESTING = -DTBE_BUILD_TESTS=ON -DTBE_WERROR=$(if $(CI),ON,OFF)
SANITIZED = $(TESTING) -DCMAKE_BUILD_TYPE=RelWithDebInfo -DTBE_SANITIZE=

all:
	@scripts/setup build
	@$(call build,release,-DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF -DCMAKE_INSTALL_PREFIX="$(PREFIX)")

demo: all
	@build/release/examples/recommend $(if $(RATINGS),"$(patsubst ~/%,$(HOME)/%,$(RATINGS))")

bench: all
	@build/release/bench/speed $(ARGS)

footprint: all
	@build/release/bench/footprint $(ARGS)

install: all
	cmake --install build/release

test:
	@scripts/setup build test
	@$(call build,test,$(TESTING))
	@$(call run_tests,test,-E slow)

test-asan:
	@scripts/setup build test
	@$(call build,asan,$(SANITIZED)address$(comma)undefined)
	@$(call run_tests,asan,-E slow)

test-tsan:
	@scripts/setup build test
	@$(call build,tsan,$(SANITIZED)thread)
	@$(call run_tests,tsan,-E slow)

test-clang:
	@scripts/setup build test clang
	@$(call build,clang,$(TESTING) -DCMAKE_C_COMPILER=clang)
	@$(call run_tests,clang,-E slow)

test-full: test test-asan test-tsan test-clang lint
	@$(call run_tests,test,-R slow)

lint:
	@scripts/setup build test lint
	@cmake -S . -B build/lint --log-level=WARNING $(TESTING) -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	@scripts/lint build/lint $(JOBS)

format:
	@scripts/setup lint
	@scripts/lint --format

clean:
	rm -rf build

comma := ,
