PYTHON ?= python3
BIN := .venv/bin
# One release from each side of 2.28.3, where NCCL's choice of interface changed.
NCCL_VERSIONS := 2.27.7 2.28.3
# An old, a common and the newest release, which run on the stand-in GPU.
REAL_NCCL := $(addprefix .cache/real-nccl-,2.21.5 2.28.9 2.32.7)
LAB_PACKAGES := iproute2 nftables openssh-client openssh-server procps
GUEST_PACKAGES := busybox-static ibverbs-providers kmod qemu-system-x86
# prometheus is there for its promtool.
TEST_PACKAGES := $(LAB_PACKAGES) $(GUEST_PACKAGES) chromium fish g++ gcc iptables libc6-dev libibverbs-dev mpich munge \
	openmpi-bin prometheus python3 slurm-client slurmctld slurmd tcsh zsh
BENCH_PACKAGES := $(LAB_PACKAGES) $(GUEST_PACKAGES) gcc iperf3 libc6-dev pdsh perftest python3

KUBE_PACKAGES := buildah busybox-static conntrack containerd containernetworking-plugins iproute2 iptables nftables \
	openssl runc

.PHONY: run demo test test-kubernetes test-frameworks lint docs bench

run: .venv/installed
	$(BIN)/preflight run --hosts hostfiles/localhost.txt --python $(CURDIR)/$(BIN)/python

demo: .venv/installed
	.ci/install-packages $(LAB_PACKAGES)
	$(BIN)/python examples/demo.py

test: lint $(NCCL_VERSIONS:%=.cache/nccl-%) $(REAL_NCCL) .cache/cuda-headers .cache/guest/initramfs
	.ci/install-packages $(TEST_PACKAGES)
	$(BIN)/pytest -n auto --dist worksteal

test-frameworks: .cache/frameworks
	.ci/install-packages $(LAB_PACKAGES) mpich munge openmpi-bin pdsh slurm-client slurmctld slurmd
	$(BIN)/pytest -m frameworks

test-kubernetes: .venv/installed
	$(BIN)/python tests/support/kube_lab.py
	.ci/install-packages $(KUBE_PACKAGES)
	$(MAKE) .cache/kubernetes .cache/wheels
	$(BIN)/python tests/support/kube_lab.py $(BIN)/pytest -m kubernetes tests/kubernetes

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed
	$(BIN)/python -m preflight.render.findings_page > docs/findings.md
	$(BIN)/python -m preflight.saved > docs/report.schema.json

bench: .venv/installed $(REAL_NCCL) .cache/guest/initramfs
	.ci/install-packages $(BENCH_PACKAGES)
	$(BIN)/python benchmarks/main.py $(ONLY)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

.cache/guest/initramfs: .ci/build-guest
	.ci/install-packages $(GUEST_PACKAGES)
	.ci/build-guest $(@D)

.cache/nccl-%: | .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ nvidia-nccl-cu12==$*

.cache/real-nccl-%: | .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ \
		nvidia-nccl-cu$(if $(filter 2.21.%,$*),12,13)==$*

.cache/cuda-headers: | .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ nvidia-cuda-runtime-cu12==12.8.90

# Kubernetes 1.35 refuses cgroup v1, which the lab needs.
.cache/kubernetes:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd coredns

# The lab has no route out, so the example Dockerfile installs from these.
.cache/wheels: pyproject.toml | .venv/installed
	$(BIN)/pip wheel --quiet --disable-pip-version-check --wheel-dir $@ . hatchling
	touch $@

# Those that need torch come without their dependencies, so that they use the torch of the venv.
.cache/frameworks: | .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --target $@ ray einops hjson ninja py-cpuinfo pydantic tqdm \
		jax lightning-utilities transformers
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --target $@ \
		accelerate deepspeed lightning torchmetrics
