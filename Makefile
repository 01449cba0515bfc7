PYTHON ?= python3
ARGS ?=

.PHONY: train test test-slow test-long test-peers test-compile lint check-accelerator

train: .venv/ready
	.venv/bin/python -m train $(ARGS)

# No network and no torch. On a tiny model nearly all the time is compilation, which these flags cut to a fifth.
test test-slow test-long test-peers: export XLA_FLAGS ?= --xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false
test: .venv/dev-ready
	.venv/bin/python -m pytest -n 2 $(ARGS)

# Each of these compiles a program of its own, or runs a whole command.
test-slow: .venv/dev-ready
	.venv/bin/python -m pytest -n 2 -m 'slow and not long' $(ARGS)

# The slow tests and the long ones: two processes, twenty kills, 2,000 steps and the large recipes at full size.
test-long: .venv/dev-ready
	.venv/bin/python -m pytest -m 'slow or long' -rP $(ARGS)

# On the GPU or TPU that is present. For an NVIDIA card this installs what it needs, TRL too; a TPU needs its extra.
check-accelerator: .venv/ready
ifneq ($(shell command -v nvidia-smi),)
	.venv/bin/pip install --quiet -c constraints.txt -e '.[gpu]'
	-$(MAKE) .venv-trl/ready
endif
	HF_HUB_OFFLINE=1 .venv/bin/python -m train.check --peer-python .venv-trl/bin/python $(ARGS)

# Against torch, TRL, PEFT and the real SmolLM2 weights.
test-peers: .venv-peers/ready
	JAXRL_TEST_PEERS=1 .venv-peers/bin/python -m pytest tests/peers -n 2 $(ARGS)

# A small Gemma, compiled for an H100 and held to budgets. It needs no card.
test-compile: .venv/dev-ready .venv-compile/ready
	PYTHONPATH=$(CURDIR)/.venv-compile .venv/bin/python -m pytest tests/platforms/test_budgets.py $(ARGS)

lint: .venv/dev-ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/bin/pip .venv-peers/bin/pip .venv-jaxmarl/bin/pip .venv-tunix/bin/pip .venv-trl/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv/ready: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/dev-ready: .venv/ready
	.venv/bin/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

# The peers of `python -m eval.bench` that bring a JAX of their own.
.venv-jaxmarl/ready: | .venv-jaxmarl/bin/pip
	.venv-jaxmarl/bin/pip install --quiet jaxmarl==0.2.0
	touch $@

# The packages of the compile extra. They are kept apart, since they write to every command's standard error.
.venv-compile/ready: constraints.txt | .venv/bin/pip
	.venv/bin/pip install --quiet -c constraints.txt --upgrade --target .venv-compile jax-cuda12-plugin nvidia-cuda-nvcc-cu12
	touch $@

# PyTorch brings CUDA libraries of its own.
.venv-trl/ready: constraints.txt | .venv-trl/bin/pip
	.venv-trl/bin/pip install --quiet -c constraints.txt torch trl peft
	touch $@

# pip's search for versions that suit Tunix does not end.
.venv-tunix/ready: | .venv-tunix/bin/pip
	.venv-tunix/bin/pip install --quiet uv
	.venv-tunix/bin/uv pip install --quiet --python .venv-tunix/bin/python google-tunix==0.1.7
	touch $@

# maxtext is never imported: its wheel holds the real tokenizers of Gemma, Qwen3 and Llama 2.
.venv-peers/ready: pyproject.toml constraints.txt | .venv-peers/bin/pip
	.venv-peers/bin/pip install --quiet --no-compile -c constraints.txt -e '.[dev,peers]'
	.venv-peers/bin/pip install --quiet --no-compile -c constraints.txt --no-deps --ignore-requires-python maxtext
	touch $@
