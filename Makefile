# Shortcuts over CMake. Each installs the Debian packages that it lacks, and says so.
#
#   make              the libraries, the tbe command, examples and benchmarks, in build/release
#   make demo         the recommender; RATINGS=path/to/ratings.csv for real data; ARGS="--device cuda"
#   make test         the tests: test-c, test-python, test-docs and test-gpu-check
#   make test-full    those, the slow ones, and all below
#   make test-peers   the Python package against FBGEMM and TorchRec; test-package, as pip installs it
#   make test-asan    the C tests under AddressSanitizer and UBSan; test-tsan and test-clang likewise
#   make test-abi     the headers and the package against their record, which make record-abi rewrites
#   make test-aarch64 NEON and the portable path, cross-built and emulated by qemu
#   make test-fuzz    the file loader under libFuzzer, briefly; make fuzz, for FUZZ_SECONDS
#   make lint         clang-format, clang-tidy, ruff, mypy and ShellCheck; make format reformats
#   make bench        the speed benchmark; make footprint, the memory one; both take ARGS="--help"
#   make bench-peers  the module beside FBGEMM's and PyTorch's, on the CPU; make chart redraws the docs' chart
#   make bench-padding    padded bags beside the same bags unpadded; bench-quantiser, FP32 rows into int8 and int4
#   make bench-latency    the tail of small requests on the pool, on idle and on busy cores
#   make bench-host       the host's share of a CUDA forward from PyTorch, with the device mocked
#   make bench-training   time and memory of each way to train; bench-optimizers, against torch.optim
#   make bench-loops      what clipping, loss scaling and accumulation add to a step
#   make bench-sharded    time and memory of a step under TorchRec, beside FBGEMM's kernels
#   make bench-ddp-traffic  the bytes that a rank sends in a step under DDP, sparse beside dense
#   make gpu-check    tests, benchmarks and tunes on a GPU, offline; ARGS=--emulated rehearses it
#   make install      into PREFIX
#   make wheel        a manylinux wheel that needs only the C runtime, in dist or in WHEELS
#
# CUDA=ON insists on the CUDA back end, and fetches a toolkit if there is none. CUDA=OFF leaves it out.
# FILES=ON insists on jansson and xxHash, which saving and loading need. FILES=OFF leaves them out.
# FULL=1, as in test-full, adds the slow snippets to test-docs and every suite to the sanitizers and aarch64.

PREFIX ?= /usr/local
WHEELS ?= dist
CUDA ?= AUTO
FILES ?= AUTO
FUZZ_SECONDS ?= 600
PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
MAKEFLAGS += --no-print-directory
export PATH := $(CURDIR)/build/tools/cuda/toolkit/bin:$(PATH)
# scripts/setup compiles no bytecode, so Python must be allowed to keep what it compiles on import.
unexport PYTHONDONTWRITEBYTECODE
# Where jansson cannot be installed, AUTO says so and goes on without it.
setup_files = $(if $(filter OFF,$(FILES)),true,scripts/setup files $(if $(filter ON,$(FILES)),,|| true))
setup = scripts/setup build && { $(setup_files); } && scripts/setup $(if $(filter ON,$(CUDA)),cuda)

.NOTPARALLEL:
.PHONY: all demo bench bench-peers chart bench-host bench-latency bench-training bench-optimizers bench-loops bench-padding bench-quantiser footprint footprint-files fuzz gpu-check install lint format clean
.PHONY: test test-c test-python test-docs test-peers test-package test-asan test-tsan test-clang test-fuzz test-full

# $(call build,FOLDER,CMAKE OPTIONS,TARGET). Progress goes to stderr, which leaves stdout to the results.
configure = cmake -S . -B build/$(1) --log-level=WARNING -DTBE_FILES=$(FILES) $(2) >&2
build = $(configure) && cmake --build build/$(1) --parallel $(JOBS) $(if $(3),--target $(3)) >&2
# The same, with tests. They have many small targets, which Ninja starts sooner than make. CMake
# reads this variable only for a new folder.
build_tests = $(if $(shell command -v ninja),CMAKE_GENERATOR=Ninja) $(call build,$(1),$(TESTING) $(2),$(3))
run_tests = cd build/$(1) && ctest --parallel $(JOBS) --output-on-failure --no-tests=error $(2)
# $(call pytest,ENVIRONMENT,PACKAGE), on a package that the test build has staged.
pytest = PYTHONPATH="$(CURDIR)/build/test/$(2)" build/tools/$(1)/bin/python -m pytest -q

# Warnings are errors in CI alone, so that a newer compiler's new warning never stops a user.
TESTING = -DTBE_BUILD_TESTS=ON -DTBE_EMULATOR=$(CUDA) -DTBE_WERROR=$(if $(CI),ON,OFF)
# The tests compile the kernels for this machine's GPU alone, or for an H100 where it has none. CI
# compiles the whole default list, as `make` does.
CARD = $(shell nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sed -n 's/^\([0-9]*\)\.\([0-9]\)$$/\1\2/p')
TEST_ARCHITECTURES = $(or $(CUDAARCHS),$(if $(CI),,$(or $(CARD),90)))
# For the builds that run the C tests alone. Those that see the kernels do so through the emulator.
C_ONLY = -DTBE_CUDA=OFF -DTBE_BUILD_PYTHON=OFF
# A sanitizer's report needs only line numbers. CI starts no debugger, so it compiles no more.
SANITIZED = $(C_ONLY) -DCMAKE_BUILD_TYPE=RelWithDebInfo \
    $(foreach language,C CXX,-DCMAKE_$(language)_FLAGS_RELWITHDEBINFO="-O2 -DNDEBUG $(if $(CI),-g1,-g)")
# What is left to FULL=1. On a vector instruction set, verify() already sends each problem of the two
# longest suites through the portable kernels too. The suites in UNTHREADED start no thread, or none
# that AVX2's do not.
REPEATED = $(if $(shell grep -swm1 avx2 /proc/cpuinfo),|^portable.(thresholds|random_shapes))
UNTHREADED = |^arena|^avx512|^(avx2|portable).(records|files|checksums|deltas)|^io.(foreign_files|bad_files|failed_saves|delta_bases|bad_deltas)

all:
	@$(setup)
	@$(call build,release,-DTBE_CUDA=$(CUDA) -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF -DCMAKE_INSTALL_PREFIX="$(PREFIX)")

# Where libcsv cannot be installed, setup says so, and the recommender still runs on generated ratings.
demo:
	@scripts/setup csv || true
	@$(MAKE) all
	@build/release/examples/recommend $(ARGS) $(if $(RATINGS),"$(patsubst ~/%,$(HOME)/%,$(RATINGS))")

bench: all
	@build/release/bench/speed $(ARGS)

bench-padding: all
	@build/release/bench/padding $(ARGS)

bench-quantiser: all
	@build/release/bench/quantiser $(ARGS)

# It needs 20 GB of memory. The script sets TORCH_USE_RTLD_GLOBAL=1, without which FBGEMM runs scalar code.
bench-peers: all
	@scripts/setup peers
	@PYTHONPATH=build/release/package build/tools/peers/bin/python -B bench/pytorch/peers.py build/release/bench/speed \
	    --save build/bench-peers.json $(ARGS)

chart:
	@scripts/setup peers
	@build/tools/peers/bin/python -B bench/pytorch/chart.py docs/performance.md docs/peers.svg

bench-latency: all
	@scripts/setup python
	@PYTHONPATH=build/release/package build/tools/python/bin/python -B bench/latency.py $(ARGS)

bench-host: test-build
	@scripts/setup python
	@PYTHONPATH=build/test/emulated_package:tests/python build/tools/python/bin/python -B bench/pytorch/host_time.py

bench-training: all
	@build/release/bench/training $(or $(ARGS),--shape uniform$(comma)dcn --rounds 9)

# It needs 15 GB of memory.
bench-optimizers: all
	@scripts/setup python
	@PYTHONPATH=build/release/package build/tools/python/bin/python bench/pytorch/optimizers.py $(ARGS)

bench-loops: all
	@scripts/setup python
	@PYTHONPATH=build/release/package build/tools/python/bin/python -B bench/pytorch/loops.py build/release/bench/speed $(ARGS)

# It needs 16 GB of memory.
.PHONY: bench-sharded
bench-sharded: all
	@scripts/setup peers
	@PYTHONPATH=build/release/package build/tools/peers/bin/python -B bench/pytorch/sharded_step.py build/release/bench/speed $(ARGS)

# It needs 8 GB of memory.
.PHONY: bench-ddp-traffic
bench-ddp-traffic: all
	@scripts/setup python
	@PYTHONPATH=build/release/package build/tools/python/bin/python -B bench/pytorch/ddp_traffic.py $(ARGS)

footprint: all
	@build/release/bench/footprint $(ARGS)
	@$(if $(ARGS),,echo && $(MAKE) footprint-files)

# It needs 4 GB of memory, and 6 GB of disk while it runs.
footprint-files: all
	@build/release/bench/files build/release/tbe build

gpu-check:
	@$(PYTHON) -B scripts/gpu_check $(ARGS)

install: all
	cmake --install build/release

.PHONY: wheel
wheel:
	@$(setup) files extension wheel
	@rm -rf build/wheel
	@TBE_CUDA=$(CUDA) TBE_FILES=ON build/tools/wheel/bin/python -m build --quiet --wheel --outdir build/wheel \
	    --config-setting cmake.define.TBE_PORTABLE_WHEEL=ON
	@PATH="$(CURDIR)/build/tools/wheel/bin:$$PATH" auditwheel repair --wheel-dir "$(WHEELS)" build/wheel/*.whl

test: test-c test-python test-docs test-gpu-check

.PHONY: test-build
test-build:
	@$(setup) test extension
	@rm -rf build/test/emulated_package # this build may have no emulator
	@$(call build_tests,test,-DTBE_CUDA=$(CUDA) -DCMAKE_CUDA_ARCHITECTURES="$(TEST_ARCHITECTURES)")

test-c: test-build
	@$(call run_tests,test,-E slow)

test-python: test-build
	@scripts/setup python
	@$(call pytest,python,package) --build=build/test
	@if [ -d build/test/emulated_package ]; then $(call pytest,python,emulated_package) --device=emulated; \
	 else echo "skipped: the Python tests on the CUDA emulator, which this build lacks"; fi

test-docs: test-build
	@scripts/setup python
	@$(call pytest,python,package) -rsfE tests/docs --build=build/test $(if $(FULL),--slow)

.PHONY: test-gpu-check
test-gpu-check:
	@scripts/setup build csv python
	@build/tools/python/bin/python -m pytest -q tests/gpu_check

# PyTorch 2.16 has no TorchScript, so its tests run here, on the version that FBGEMM was built for.
test-peers: test-build
	@scripts/setup peers
	@$(call pytest,peers,package) --disable-warnings --build=build/test tests/python/peers \
	    tests/python/test_torchscript.py tests/python/test_cpp_server.py::test_a_torchscript_file
	@$(call pytest,peers,package) tests/docs -k peers

test-package:
	@$(setup) test git python oldest
	@rm -rf build/test-package
	@$(MAKE) wheel WHEELS=build/test-package
	@bash tests/programs/portable_wheel.sh "$(CURDIR)"/build/test-package/*.whl
	@TBE_CUDA=$(CUDA) bash tests/programs/python_package.sh "$(CURDIR)" "$(CURDIR)"/build/test-package/*.whl \
	    "$(CURDIR)"/build/tools/python/bin/python "$(CURDIR)"/build/tools/oldest/bin/python

.PHONY: test-abi record-abi
test-abi: test-build
	@scripts/setup abi python
	@$(call pytest,python,package) tests/abi

record-abi: test-build
	@scripts/setup abi python
	@PYTHONPATH=build/test/package build/tools/python/bin/python tests/abi/record.py

test-asan:
	@$(setup) test
	@$(call build_tests,asan,$(SANITIZED) -DTBE_SANITIZE=address$(comma)undefined)
	@$(call run_tests,asan,-E 'slow$(if $(FULL),,$(REPEATED))')

test-tsan:
	@$(setup) test
	@$(call build_tests,tsan,$(SANITIZED) -DTBE_SANITIZE=thread)
	@$(call run_tests,tsan,-E 'slow$(if $(FULL),,$(REPEATED)$(UNTHREADED)|^emulated.thresholds)')

# Also the build for the CPU alone. without_files makes a build of its own, the same as in test-c.
test-clang:
	@$(setup) test clang
	@$(call build_tests,clang,$(C_ONLY) -DCMAKE_C_COMPILER=clang -DTBE_EMULATOR=OFF)
	@$(call run_tests,clang,-E 'slow|without_files')

# jansson for another processor would need Debian's multiarch, so the files' tests are skipped.
.PHONY: test-aarch64
test-aarch64:
	@scripts/setup build aarch64
	@$(call build_tests,aarch64,$(C_ONLY) -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake -DTBE_EMULATOR=OFF -DTBE_FILES=OFF)
	@$(call run_tests,aarch64,-E 'slow|^gpu$(if $(FULL),,|^portable)')

.PHONY: fuzz-build
fuzz-build:
	@$(setup) clang fuzz
	@$(call build_tests,fuzz,$(C_ONLY) -DTBE_FILES=ON -DTBE_EMULATOR=OFF -DCMAKE_C_COMPILER=clang \
	    -DCMAKE_BUILD_TYPE=RelWithDebInfo -DTBE_SANITIZE=fuzzer-no-link$(comma)address$(comma)undefined,fuzz_loader)

test-fuzz: fuzz-build
	@bash tests/fuzz/run.sh "$(CURDIR)/build/fuzz" -seed=1 -runs=200000

fuzz: fuzz-build
	@bash tests/fuzz/run.sh "$(CURDIR)/build/fuzz" -max_total_time=$(FUZZ_SECONDS)

test-full: FULL = 1
test-full: test test-abi test-peers test-package test-asan test-tsan test-clang test-aarch64 test-fuzz lint
	@$(call run_tests,test,-R slow)
	@$(MAKE) gpu-check ARGS="--emulated --fresh" PYTHON=build/tools/python/bin/python

lint:
	@$(setup) test lint python
	@$(call configure,lint,$(TESTING) -DTBE_CUDA=OFF -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)
	@scripts/lint build/lint $(JOBS)

format:
	@scripts/setup lint
	@scripts/lint --format

# For .ci/run. Debian's packages go in before its stages start, as apt runs only once at a time.
.PHONY: setup-ci setup-wheels
setup-ci:
	@$(setup) extension test ninja abi aarch64 clang fuzz lint

setup-wheels:
	@scripts/setup python peers

clean:
	rm -rf build

comma := ,
