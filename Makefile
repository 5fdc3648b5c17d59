# The front door to the CMake build. Each target installs what it needs, and no more.
#
#   make build               the library, the examples and the benchmark
#   make test                both of the next two
#   make test-c [ARGS=...]   ARGS go to ctest
#   make test-python [ARGS=...]   ARGS go to pytest
#   make demo [TEXT=file]    by default it learns this repository's docs and sources
#   make bench [ARGS=...]    ARGS=--help lists them; PYTHON names a Python with PyTorch
#   make lint, format, clean
#
# CMAKE_FLAGS go to CMake, which remembers them: -DEVS_CUDA=OFF, -DEVS_WERROR=ON.

BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Each imports PyTorch, and may start ranks of its own.
PYTHON_JOBS ?= $(if $(filter 1 2 3,$(JOBS)),$(JOBS),4)
MAKEFLAGS += --no-print-directory

DOCS = $(wildcard README.md docs/*.md)
SOURCES = $(sort $(shell find bench examples include python src tests \
                      -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh'))

# Without a GPU to build for, only the library that may be installed gets every architecture.
WITHOUT_CARD = -UEVS_CUDA_WITHOUT_CARD
test-c test-python demo bench lint: WITHOUT_CARD = -DEVS_CUDA_WITHOUT_CARD=90

# The build reports on stderr, so that `make bench ARGS=--json > file` gives only JSON.
configure = cmake -S . -B '$(BUILD)' --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
                -DEVS_TESTS=OFF -DEVS_PYTHON=OFF $(WITHOUT_CARD) $(1) $(CMAKE_FLAGS) >&2
compile = cmake --build '$(BUILD)' --parallel $(JOBS) >&2

# The project's virtual environment, set up on demand. PyTorch makes it large, so it lies in the
# user's cache folder. The package itself is not installed there: tests take it from python/.
VENV = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/evenstep/venv
PYTHON_PACKAGES = numpy safetensors scipy-openblas32 tqdm matplotlib torch transformers accelerate \
                  peft trl sentence-transformers lightning 'jsonargparse[signatures]' hydra-core \
                  timm bitsandbytes prodigyopt schedulefree torch-optimi \
                  pytest pytest-xdist expecttest ruff mypy types-tqdm
WITH_PYTHON = -DEVS_TESTS=ON -DEVS_PYTHON=ON -DPython_EXECUTABLE='$(VENV)/bin/python'

.PHONY: build test test-c test-python python-env demo bench lint format clean
.NOTPARALLEL:

build:
	@tools/setup.sh compiler
	@tools/setup.sh json || echo 'Going on without checkpoint files.' >&2
	@$(call configure)
	@$(compile)

test: test-c test-python

# Tests run side by side, where idle threads that spin would slow the others.
test-c test-python: export OMP_WAIT_POLICY = passive
# uv compiles nothing, and each of their processes would compile PyTorch anew.
test-python: export PYTHONDONTWRITEBYTECODE =
test-python: export EVENSTEP_TEST_DEMO = $(abspath $(BUILD))/examples/evenstep-demo

test-c:
	@tools/setup.sh compiler blas json cmocka mpi
	@$(call configure,-DEVS_TESTS=ON)
	@$(compile)
	@cd '$(BUILD)' && ctest --output-on-failure --parallel $(JOBS) $(ARGS)

python-env:
	@tools/setup.sh compiler json cmocka python
	@tools/python-env.sh '$(VENV)' $(PYTHON_PACKAGES)

test-python: python-env
	@tools/setup.sh blas
	@$(call configure,$(WITH_PYTHON))
	@$(compile)
	@cmake --install '$(BUILD)' --component python --prefix python >/dev/null
	@PYTHONPATH="$$PWD/python" '$(VENV)/bin/python' -m pytest -q -n $(PYTHON_JOBS) $(ARGS)

# TEXT travels in the environment, where spaces and quotes in a path are safe.
demo: build
	@tools/setup.sh blas
	@'$(BUILD)/examples/evenstep-demo' $(ARGS) -- $(if $(TEXT),"$$TEXT",$(DOCS) $(SOURCES))

bench: build
	@tools/setup.sh blas
	@'$(BUILD)/bench/evenstep-bench' $(ARGS)

lint: python-env
	@tools/setup.sh formatter linters mpi
	@$(call configure,$(WITH_PYTHON))
	@clang-format --dry-run --Werror $(SOURCES)
	@shellcheck .ci/run $(shell find examples tests tools -name '*.sh')
	@'$(VENV)/bin/ruff' check --quiet --no-cache
	@'$(VENV)/bin/ruff' format --quiet --no-cache --diff
	@'$(VENV)/bin/mypy' --no-error-summary --cache-dir '$(BUILD)/mypy'
	@tools/tidy.sh '$(BUILD)' $(JOBS)

format:
	@tools/setup.sh formatter
	@tools/python-env.sh '$(VENV)' ruff
	@clang-format -i $(SOURCES)
	@'$(VENV)/bin/ruff' format --quiet --no-cache

# Only a folder that CMake made, and never the sources: BUILD may have been mistyped.
clean:
	@if [ -f '$(BUILD)/CMakeCache.txt' ] && [ ! -f '$(BUILD)/CMakeLists.txt' ]; then \
	    rm -rf '$(BUILD)'; fi
