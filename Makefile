# Short commands for the usual jobs. docs/testing.md describes them.

PREFIX ?= $(HOME)/.local
SPMD_MPIRUN ?= mpirun
SPMD_RESULTS ?= results
CARGO_TARGET_DIR ?= target
# More than there are cores, since a short job mostly waits for its launcher.
TEST_THREADS ?= 4

# What `make run` runs: every program, briefly.
BRIEF_RUNS := 'pingpong 1000' 'testalign 100' 'pipebcast --iters 100' 'putget --iters 1000' \
	'testbarrier --iters 1000' 'offload --sweep -i 64,4096 -c 2,64 --rounds 50 -m time' 'roofline --reps 3' \
	'collectives --iters 100' 'netload --iters 10' 'linkscan --exit-zero' 'spmd-selftest --seconds 1'

# Fedora and RHEL keep MPI out of the search paths until its module is loaded.
ifneq ($(shell command -v $${MPICC:-mpicc} >/dev/null || command -v dnf),)
export PATH := $(PATH):/usr/lib64/openmpi/bin
export LD_LIBRARY_PATH := $(if $(LD_LIBRARY_PATH),$(LD_LIBRARY_PATH):)/usr/lib64/openmpi/lib
endif

# Lets Open MPI 4 and 5 start two ranks as root and on one core. MPICH ignores them.
ANYWHERE := OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
	OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# Keeps the jobs that spmd::test starts on shared memory and loopback.
test quick acceptance: export OMPI_MCA_pml = ob1
test quick acceptance: export OMPI_MCA_btl = self,vader
test quick acceptance: export OMPI_MCA_oob_tcp_if_include = lo
test quick acceptance: export HYDRA_IFACE = lo
test quick acceptance: export UCX_TLS = self,sm

SCRIPTS := .ci/run $(shell grep -rlE '^.(!/.*sh| shellcheck shell=.*)$$' launch)

# $(call with_guests,COMMAND) runs it with the Soft-RoCE guests up, if they can be.
define with_guests
@set -- $(1); \
if why=$$(launch/softroce --check 2>&1); then \
	echo "launch/softroce --host $$*"; \
	launch/softroce --host "$$@"; \
else \
	SPMD_SOFTROCE_MISSING=$$why "$$@" && \
	echo "The tests on Soft-RoCE were skipped. $$why"; \
fi
endef

.PHONY: build run compare quick test acceptance soak instructions install lint packages test-packages
.NOTPARALLEL:

build: packages
	cargo build --release -p spmd-bench -p spmd-report -p spmd-selftest

run: build
	@for run in $(BRIEF_RUNS); do \
		echo; echo "$(SPMD_MPIRUN) -n 2 $(CARGO_TARGET_DIR)/release/$$run"; \
		$(ANYWHERE) $(SPMD_MPIRUN) -n 2 "$(CARGO_TARGET_DIR)"/release/$$run || exit; \
	done
	@echo; echo "The results are in $$(realpath "$(SPMD_RESULTS)"): a CSV and a JSON file for each run."
	@"$(CARGO_TARGET_DIR)"/release/spmd-report html "$(SPMD_RESULTS)"/*.csv -o "$(SPMD_RESULTS)"/report.html

# For flags: make compare ARGS='--only latency,put'. A peer that is missing is named in the table.
compare: packages
	@launch/packages compare $(if $(findstring --softroce,$(ARGS)),softroce) || true
	@launch/testbeds/peers "$(CARGO_TARGET_DIR)"/peers || true
	cargo build --release -p spmd-bench -p spmd-compare
	"$(CARGO_TARGET_DIR)"/release/spmd-compare $(ARGS)

# All of the workspace is named, so that this shares its build with `make test`.
quick: packages
	cargo test --workspace --lib --test layers --test local -- --test-threads=$(TEST_THREADS)

test: test-packages
	cargo test --workspace --no-run
	$(call with_guests,cargo test --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS))

acceptance: test-packages
	@launch/packages acceptance instructions || true
	@! command -v apt-get >/dev/null || launch/packages aarch64 || true
	cargo test --workspace --no-run --release --tests
	$(call with_guests,cargo test --workspace --no-fail-fast --release --tests -- --test-threads=1 --ignored)

# To repeat or vary it: make soak SEED=7 SOAK_SECONDS=60
SEED ?= 1
SOAK_SECONDS ?= 600
MISTAKE_ROUNDS ?= 10
soak: packages
	cargo build --release -p spmd-conformance --bin conformance
	$(ANYWHERE) $(SPMD_MPIRUN) -n 4 env SPMD_TRANSPORT=shm SPMD_TIMEOUT=120 \
		"$(CARGO_TARGET_DIR)"/release/conformance --routes shm --scratch . --effort medium \
		--seed $(SEED) --soak $(SOAK_SECONDS) random atomics reductions \
		broadcast::every_root_and_size broadcast::all_ranks_publish_at_once broadcast::busy_ranks_forward
	SEED=$(SEED) MISTAKE_ROUNDS=$(MISTAKE_ROUNDS) cargo test --release -p spmd-conformance --test mistakes -- --test-threads=1

# Counts, not times, so they hold on any machine.
instructions: packages
	@launch/packages instructions || true
	cargo test --release -p spmd-conformance --test costs -- --ignored --nocapture take_few_instructions

install: packages
	cargo install --locked --force --no-track --path programs --root "$(DESTDIR)$(PREFIX)"
	cargo install --locked --force --no-track --path programs/report --root "$(DESTDIR)$(PREFIX)"
	cargo install --locked --force --no-track --path programs/selftest --root "$(DESTDIR)$(PREFIX)"

lint:
	@launch/packages build lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy -p spmd -p spmd-bench -p spmd-selftest --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --lib
	shellcheck $(SCRIPTS)

packages:
	@launch/packages build

# Without these packages the other tests still run, and say what they skipped.
test-packages: packages
	@[ "$$(uname -m)" != x86_64 ] || launch/packages softroce || true
	@launch/packages report || true
