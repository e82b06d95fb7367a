PYTHON ?= python3
SHARED ?= ../shared
DATA ?= $(SHARED)/data/instructions.json
DOCKER ?= docker
VARIANT ?= cuda
# The nodes' platform, which need not be that of the machine that builds.
PLATFORM ?= linux/amd64
REGISTRY ?= $(error Name your registry: REGISTRY=...)
TAG ?= $(shell sed -n 's/^appVersion: //p' charts/qlorajob/Chart.yaml)
OPERATOR_IMAGE = $(REGISTRY)/qlorajob-operator:$(TAG)
TRAINER_IMAGE = $(REGISTRY)/qlorajob-trainer-$(VARIANT):$(TAG)
DEVICE ?= cuda
RESULTS ?= gpu-check.json
BIN := $(CURDIR)/.venv/bin
PYTEST := $(BIN)/pytest $(PYTEST_ARGS)
TWO_AT_ONCE := --numprocesses 2 --dist loadgroup
SELECTION = -m 'not long'
ON_GPU_HOSTS := $(if $(shell command -v nvidia-smi),--editable '.[cuda]')
# PYTHON, if it has all that gpu-check needs. Then nothing is installed, so the host needs no network.
CHECK_IMPORTS := qlorajob_trainer deepspeed liger_kernel trl pytest xdist pytest_timeout hypothesis prometheus_client
READY_PYTHON = $(shell $(PYTHON) -c 'import importlib.util as u, sys; \
	all(map(u.find_spec, sys.argv[1:])) and print(sys.executable)' $(CHECK_IMPORTS))
PRINT_SITE := -c 'import site; print(site.getsitepackages()[0])'
export PATH := $(BIN):$(PATH)
export HF_HUB_DISABLE_TELEMETRY := 1
# The tests start hundreds of processes, and each would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install programs demo cluster cluster-down image-cuda images push generate lock lint \
	test test-fast test-host test-cluster test-images test-full test-gpu gpu-check conformance \
	soak bench bench-data bench-diagnosis bench-dpo bench-memory bench-operator bench-sharding

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 18

install: .venv/.installed ## Make .venv with everything

.venv/.installed: pyproject.toml requirements/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -qq --upgrade 'pip>=25.1'
	$(BIN)/pip install -qq --constraint requirements/constraints.txt --group dev --editable '.[trainer,trackers]' $(ON_GPU_HOSTS)
	@touch $@

programs: .cache/programs/.installed .cache/azurite/.installed ## Install Kubernetes, Helm and storage servers, and as root what nodes and mounts need from Debian
	@tests/cluster/check-host.sh --install || true

.cache/programs/.installed: tests/cluster/install_programs.py | .venv/.installed
	$(BIN)/python $< $(@D)
	@touch $@

# The tests load what a job has written with these. They are apart, since the nodes and the demo do not need them.
.cache/serving/.installed: | .venv/.installed
	$(BIN)/python tests/cluster/install_programs.py $(@D) 'llama.cpp * cpu*' 'ollama * cpu*' oras skopeo
	@touch $@

# Debian's image registry, which is only unpacked, as installing it starts a service. Without it, its tests are skipped.
.cache/registry/.installed: APT = apt-get -qq -o Dir::State::Lists="$$PWD/lists" -o Dir::Cache="$$PWD" -o APT::Sandbox::User=root
.cache/registry/.installed:
	mkdir -p $(@D)/lists/partial
	-cd $(@D) && { $(APT) update; $(APT) download docker-registry; } && dpkg-deb --extract docker-registry_*.deb . && touch $(@F)
	@rm -rf $(@D)/lists $(@D)/*.bin $(@D)/*.deb

# Microsoft's emulator of Azure's storage. Where it cannot be installed, its tests are skipped and say so.
.cache/azurite/.installed: | .venv/.installed
	$(BIN)/python tests/cluster/install_programs.py $(@D) 'nodejs 22.*'
	-PATH="$(CURDIR)/$(@D)/bin:$$PATH" npm install --silent --ignore-scripts --prefix $(@D) azurite@3.37.0 && touch $@

demo: install programs ## Fine-tune a small model on two pods, then diagnose a script that fails
	@$(BIN)/python tools/demo.py

cluster: install programs ## Start the embedded cluster with the chart installed; use it through .cluster/run
	@tests/cluster/deploy.sh .cluster

cluster-down: ## Remove the embedded cluster and its volumes
	@tests/cluster/down.sh .cluster

image-cuda: install programs ## Build the CUDA trainer image without Docker, and check that it imports
	@tests/cluster/build-image.sh trainer-cuda python3 -c "$$(cat tests/gpu/check_image.py)"

images: ## Build the images with Docker, or DOCKER=podman, for PLATFORM as REGISTRY/qlorajob-*
	$(DOCKER) build --platform $(PLATFORM) --file image/Dockerfile.operator --tag $(OPERATOR_IMAGE) .
	$(DOCKER) build --platform $(PLATFORM) --file image/Dockerfile.trainer --build-arg VARIANT=$(VARIANT) --tag $(TRAINER_IMAGE) .

push: ## Push them to REGISTRY
	$(DOCKER) push $(OPERATOR_IMAGE)
	$(DOCKER) push $(TRAINER_IMAGE)

generate: install .cache/programs/.installed ## Rewrite the CRD, the schemas, the kustomize base and two pages of docs
	$(BIN)/python tools/generate.py
	tools/render-base.sh >deploy/kustomize/chart.yaml

lock: install ## Pin requirements/ again from pyproject.toml
	$(BIN)/pip install -qq uv
	requirements/lock.sh

# The type that mypy infers for a mixed tuple can depend on the hash seed, so a random one would vary its verdict.
lint: install ## Style, types, import rules and generated files
	$(BIN)/ruff check --quiet .
	$(BIN)/ruff format --quiet --check .
	PYTHONHASHSEED=0 $(BIN)/mypy
	$(BIN)/lint-imports --no-cache | tail -n 1 | grep ' 0 broken' || $(BIN)/lint-imports --no-cache
	$(BIN)/python tools/generate.py --check

test-fast: lint ## Lint and the pure tables
	$(PYTEST) tests/unit

# The two halves run side by side, because the cluster's tests mostly wait and the others mostly compute.
test: install ## Lint and every tier that this host can run; it names those that it cannot
	@$(MAKE) --no-print-directory --jobs 2 test-cluster test-host

# Triton chooses its interpreter on import, so the kernels' tests have processes of their own.
test-host: lint programs .cache/serving/.installed .cache/registry/.installed .cache/kernels/.installed .cache/templates/.installed ## The half of `make test` that needs no nodes
	TRITON_INTERPRET=1 PYTHONPATH=.cache/kernels $(PYTEST) $(TWO_AT_ONCE) $(SELECTION) tests/kernels
	$(PYTEST) $(TWO_AT_ONCE) $(SELECTION) tests/unit tests/api tests/local tests/gpu

# Its output is held back until it ends, so that the two halves' lines do not mix.
test-cluster: test-images lint ## The half of `make test` that runs on the embedded cluster
	output=$$($(PYTEST) $(SELECTION) tests/e2e 2>&1); status=$$?; printf '\n%s\n' "$$output"; exit $$status

# `make test-full` and `make conformance` run the trainer's image as it is released, with DeepSpeed's extensions.
test-cluster test-images: export DEEPSPEED_EXTENSIONS ?= without
test-images: install programs
	@if tests/cluster/check-host.sh 2>/dev/null; then tests/cluster/build-images.sh; fi

test-full: ## `make test` with the tests marked long, and a rehearsal of gpu-check
	$(MAKE) test SELECTION= DEEPSPEED_EXTENSIONS=with
	$(MAKE) gpu-check DEVICE=cpu

# Kept out of .venv, where torch would import Triton into every process.
.cache/kernels/.installed: .venv/.installed
	$(BIN)/pip install -qq --constraint requirements/constraints.txt --no-deps --upgrade --target $(@D) liger-kernel triton
	@touch $@

# Only TRL's chat templates are read from here, so its dependencies are left out.
.cache/templates/.installed: .venv/.installed
	$(BIN)/pip install -qq --constraint requirements/constraints.txt --no-deps --upgrade --target $(@D) trl
	@touch $@

test-gpu: install ## Training on this host's GPUs
	$(PYTEST) --require-gpu tests/gpu

gpu-check: ## Qualify this host's GPUs, into the file RESULTS. PARTS names some of its parts; DEVICE=cpu rehearses it
	$(if $(READY_PYTHON),,@$(MAKE) --no-print-directory .cache/trl/.installed .cache/kernels/.installed)
	$(or $(READY_PYTHON),$(BIN)/python) -m tests.gpu.check --device $(DEVICE) --results $(RESULTS) \
		--trl-python $(or $(READY_PYTHON),.cache/trl/bin/python --kernels .cache/kernels) $(PARTS)

conformance: install programs .cache/serving/.installed .cache/trl/.installed ## The checks on public data and logs, from the folder SHARED
	$(PYTEST) $(TWO_AT_ONCE) --shared $(SHARED) tests/conformance

bench-diagnosis: install programs ## How fast logs are read and verdicts arrive
	$(BIN)/python -m tests.benchmarks.diagnose_speed
	$(BIN)/python -m tests.benchmarks.verdict_latency

bench-data: install ## How preparing data scales with its rows, their turns and their length
	$(BIN)/python -m tests.benchmarks.data_scale

bench-operator: install programs ## What 1,000 jobs and 50 running pods cost the operator and the API server
	$(BIN)/python -m tests.benchmarks.operator_scale
	$(BIN)/python -m tests.benchmarks.operator_rates

soak: install programs ## 50 jobs on the cluster, while the operator and the API server are killed at random
	$(BIN)/python -m tests.benchmarks.soak

bench: .cache/trl/.installed ## The trainer beside TRL, on a GPU if there is one. DATA names other files, and BENCH_ARGS other options
	$(BIN)/python -m tests.benchmarks.throughput --trl-python $(<D)/bin/python $(DATA) $(BENCH_ARGS)

bench-dpo: .cache/trl/.installed ## DPO beside TRL's DPOTrainer, on a GPU if there is one. BENCH_ARGS names other options
	$(BIN)/python -m tests.benchmarks.dpo_throughput --trl-python $(<D)/bin/python $(SHARED)/data/gsm8k.jsonl $(BENCH_ARGS)

# A layer over .venv. Installed beside the trainer, TRL's datasets and pandas would be imported into it by transformers.
.cache/trl/.installed: .venv/.installed
	$(BIN)/python -m venv --clear --without-pip $(@D)
	echo "import site; site.addsitedir('$$($(BIN)/python $(PRINT_SITE))')" >"$$($(@D)/bin/python $(PRINT_SITE))/base.pth"
	$(@D)/bin/python -m pip install -qq --constraint requirements/constraints.txt --group bench
	@touch $@

bench-memory: install ## The memory estimate beside measured peaks
	$(BIN)/python -m tests.benchmarks.memory_estimate

bench-sharding: install ## What each of two ranks holds of a 1.2B model at its peak, under ddp and fsdp
	$(BIN)/python -m tests.benchmarks.sharded_memory
